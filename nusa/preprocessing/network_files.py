"""Build the network that a user names as `FILE.py:NAME`."""

from torch import nn

from nusa.support import user_code
from nusa.support.errors import InputError


def build_from_file(name: str) -> nn.Module:
    """Return the module that the class or function NAME in FILE.py gives, without arguments."""
    net = user_code.build_from_file(name, "backbone", lambda value: isinstance(value, nn.Module))
    if not isinstance(net, nn.Module):
        raise InputError(f"{name} gives a {type(net).__name__}, and not a torch.nn.Module.")
    return _unwrapped(net)


def _unwrapped(net: nn.Module) -> nn.Module:
    """Return the network within DataParallel or `torch.compile`, whose layers can be read."""
    if isinstance(net, nn.DataParallel):
        return _unwrapped(net.module)
    inner = getattr(net, "_orig_mod", None)
    return net if inner is None else _unwrapped(inner)
