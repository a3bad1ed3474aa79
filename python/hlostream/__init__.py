"""Export a JAX or PyTorch model in one call, and run it from asyncio.

Whatever takes time returns a `Pending`: `await` it, or block on it with `.wait()`.
"""

from hlostream import builder
from hlostream._buffer import Buffer
from hlostream._client import Client
from hlostream._executable import Executable, Parameter
from hlostream._execution import Execution, Infeed, Stream
from hlostream._messages import Message, Subscription
from hlostream._native import Error, __version__
from hlostream._pending import Pending, Token
from hlostream._program import Program
from hlostream.export import ExportError, export, outfeed, require

__all__ = [
    "Buffer",
    "Client",
    "Error",
    "Executable",
    "Execution",
    "ExportError",
    "Infeed",
    "Message",
    "Parameter",
    "Pending",
    "Program",
    "Stream",
    "Subscription",
    "Token",
    "__version__",
    "builder",
    "export",
    "outfeed",
    "require",
]
