"""Writes the artifacts and exports beside this file, which the tests read.

Versions that the installed jaxlib cannot write are left as they are: 1.27.0 needs jaxlib 0.12.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

FOLDER = Path(__file__).parent

# One for each version of the container, and then later versions of the ops.
VERSIONS = ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.17.0", "1.27.0"]


def write_artifacts() -> None:
    text = (FOLDER / "ops.mlir").read_text()
    for version in VERSIONS:
        if stablehlo.get_smaller_version(version, stablehlo.get_current_version()) == version:
            # Unlike JAX's own serialiser, this one keeps the ops whose results are not used.
            module = ir.Module.parse(text, context=mlir.make_ir_context())
            artifact = stablehlo.serialize_portable_artifact(module, version, True)
            (FOLDER / f"ops.{version}.mlirbc").write_bytes(artifact)
    quantised = (FOLDER / "quantised.mlir").read_text()
    artifact = stablehlo.serialize_portable_artifact_str(quantised, "1.0.0")
    (FOLDER / "quantised.mlirbc").write_bytes(artifact)


def affine(params: dict[str, jax.Array], unused: jax.Array, x: jax.Array) -> dict[str, jax.Array]:
    # Tells which platform's branch has run.
    platform = jax.lax.platform_dependent(cpu=lambda: 1, default=lambda: 2)
    return {"y": params["w"] * x + params["b"], "platform": platform}


def write_exports() -> None:
    pair = np.zeros(2, np.float32)
    params = {"b": pair, "spare": pair, "w": pair}
    exported = jax.export.export(jax.jit(affine), platforms=["tpu", "cpu"])(params, pair, pair)
    (FOLDER / "affine.jaxexport").write_bytes(exported.serialize())

    special = jax.jit(lambda x: jax.lax.top_k(jax.lax.erf(x), 2))
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), jnp.float32)
    exported = jax.export.export(special, platforms=["cpu"])(rows)
    (FOLDER / "top_k.jaxexport").write_bytes(exported.serialize())

    mesh = AbstractMesh((2,), ("data",), axis_types=(AxisType.Auto,))
    total = jax.shard_map(
        lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P()
    )
    shards = jax.ShapeDtypeStruct((4,), jnp.float32, sharding=NamedSharding(mesh, P("data")))
    exported = jax.export.export(jax.jit(total), platforms=["cpu"])(shards)
    (FOLDER / "total.jaxexport").write_bytes(exported.serialize())


if __name__ == "__main__":
    # Otherwise the files would record this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    write_artifacts()
    write_exports()
