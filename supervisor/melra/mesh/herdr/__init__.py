"""The backend for Herdr, over its socket."""

from melra.mesh.herdr.calls import socket_path
from melra.mesh.herdr.panes import Herdr

__all__ = ["Herdr", "socket_path"]
