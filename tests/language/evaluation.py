"""Evaluation of a BUGS expression by constant folding, by scalar code and by vector code."""

import numpy as np

import gibbsmith as gs
from gibbsmith.graph.codegen import emit_components
from gibbsmith.graph.dependencies import sort_topologically
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator

EVALUATION_MODES = ("folded", "scalar", "vector")


def build_model(text, **data):
    return gs.Model.from_bugs(text if "model" in text else f"model {{\n{text}\n}}", data=data)


def evaluate_output(text, mode="folded", constants=None, **inputs):
    """Return the variable `out`. Unless `mode` is "folded", `inputs` are set at run time."""
    inputs = {name: np.asarray(x, float) for name, x in inputs.items()}
    if mode == "folded":
        graph = build_model(text, **inputs, **constants or {}).graph
        state = graph.state
    else:
        priors = [_format_flat_prior(name, x.shape) for name, x in inputs.items()]
        graph = build_model("\n".join([text, *priors]), **constants or {}).graph
        builder = KernelBuilder(MemoryAllocator(graph.state), vectorised=mode == "vector")
        emit_components(builder, sort_topologically(graph.deterministic_plates))
        [kernel], state = compile_kernels([], [builder]), builder.memory.create_vector()
        for name, x in inputs.items():
            state[graph.variables[name].span] = x.ravel()
        kernel(state)
    variable = graph.variables["out"]
    return state[variable.span].reshape(variable.shape)


def _format_flat_prior(name, shape):
    loops = "".join(f"for (k{axis} in 1:{size}) {{ " for axis, size in enumerate(shape))
    subscripts = f"[{', '.join(f'k{axis}' for axis in range(len(shape)))}]" * bool(shape)
    return f"{loops}{name}{subscripts} ~ dflat(){' }' * len(shape)}"


def sample_variable(text, name, inits=None, **data):
    """Return the draws of the variable `name`, with the chains concatenated."""
    fit = build_model(text, **data).sample(
        monitor=[name], inits=inits, draws=3000, chains=2, seed=1, progress=False
    )
    return fit[name].reshape(-1, *fit[name].shape[2:])
