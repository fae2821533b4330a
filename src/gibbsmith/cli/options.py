"""Click options shared by several subcommands."""

from click import Choice, option

data = option(
    "--data",
    multiple=True,
    metavar="FILE",
    help="JSON, CSV, or R, WinBUGS or NumPy data. Repeat it to merge files.",
)
cores = option("--cores", type=int, metavar="N", help="Threads to use.  [default: all]")
progress = option("--progress/--no-progress", default=True, help="Show a bar on a terminal.")
scheduler = option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
summary_format = option(
    "--format",
    type=Choice(["table", "csv", "json"]),
    default="table",
    help="How to print the summary.",
)
level = option(
    "--level", default=0.95, metavar="P", help="Probability of the equal-tailed intervals."
)
coda = option("--coda", metavar="DIR", help="Write the draws as CODA files, for R.")
draws_out = option(
    "--draws-out", metavar="FILE", help="Write the draws to a .csv or .parquet file."
)
report = option("--report", metavar="FILE.html", help="Write a report, as one self-contained page.")

table_format = option(
    "--format", metavar="table|csv|json|parquet", help="What to print; a table by default."
)
table_out = option("--out", metavar="FILE", help="Save to a .csv, .json or .parquet file.")
hyperprior = option(
    "--hyperprior",
    default="default",
    metavar="default|flat|gamma(A,B)",
    help="The prior of the hyperparameters.",
)
