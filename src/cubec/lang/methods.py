"""A kernel that is a method, taken from its instance or its class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cubec.diagnostics import CubecError
from cubec.lang.session import without_our_frames
from cubec.runtime.interop.registry import entry_point

if TYPE_CHECKING:
    from cubec.ir import Module
    from cubec.target.device import DeviceProperties


class BoundKernel:
    """It has the methods of its plain or tuned kernel, which it gives the instance as the first argument."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, kernel: Any, owner: object) -> None:
        self.__func__, self.__self__ = kernel, owner

    @entry_point
    def launch(self, cube_count: Any, /, *args: Any, **keywords: Any) -> None:
        try:
            self.__func__.launch(cube_count, self.__self__, *args, **keywords)
        except CubecError as error:
            error.__traceback__ = None
            raise

    def bind(self, cube_count: Any, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__.bind(cube_count, self.__self__, *args, **keywords)

    def load(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__.load(self.__self__, *args, **keywords)

    @without_our_frames
    def module(self, properties: DeviceProperties | None = None, /, **choices: Any) -> Module:
        module: Module = self.__func__._module(properties, choices, [self.__self__])
        return module

    def winner(self, cube_count: Any, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__.winner(cube_count, self.__self__, *args, **keywords)

    @property
    def kernel(self) -> BoundKernel:
        return BoundKernel(self.__func__.kernel, self.__self__)

    @property
    def __name__(self) -> Any:
        return self.__func__.__name__

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        self.__func__()

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        owner = self.__self__ if isinstance(self.__self__, type) else type(self.__self__)
        return f"<kernel {self.__name__} of {owner.__name__}>"


def bound(kernel: Any, parameter: str | None, instance: object, kind: type | None) -> Any:
    """For `__get__`. `parameter` is `self` or `cls`, or None if the kernel is no method."""
    if parameter == "cls":
        return BoundKernel(kernel, instance if isinstance(instance, type) else kind or type(instance))
    return kernel if parameter is None or instance is None else BoundKernel(kernel, instance)
