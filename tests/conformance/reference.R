# Prints a case's reference posterior from JAGS, as JSON: Rscript reference.R cases/NAME.json
#
# JAGS runs the case's "jags_model" if it has one: the same posterior in a form that JAGS accepts.
suppressMessages({
  library(jsonlite)
  library(rjags)
  for (module in c("mix", "msm", "dic", "glm")) load.module(module, quiet = TRUE)
})
case <- fromJSON(commandArgs(TRUE)[1])
text <- if (is.null(case$jags_model)) case$model else case$jags_model
inits <- lapply(1:4, function(chain) {
  c(case$inits, list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = chain))
})
model <- suppressWarnings(jags.model(textConnection(text), case$data, inits, 4, quiet = TRUE))
update(model, case$jags_sweeps %/% 10, progress.bar = "none")
draws <- coda.samples(model, case$monitor, case$jags_sweeps, case$jags_sweeps %/% 4000,
                      progress.bar = "none")
draws <- draws[, unique(round(seq(1, nvar(draws), length.out = 12))), drop = FALSE]
posterior_sd <- apply(as.matrix(draws), 2, sd)
error <- ifelse(posterior_sd > 0, posterior_sd / sqrt(effectiveSize(draws)), 0)
rows <- Map(function(mean, sd, mcse) list(mean = mean, sd = sd, mcse = signif(mcse, 3)),
            colMeans(as.matrix(draws)), posterior_sd, error)
cat(toJSON(rows, auto_unbox = TRUE, digits = I(7)))
