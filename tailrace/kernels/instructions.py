"""For the compiler: the LLVM instructions of indexing, and of each function in `primitives`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from tailrace.kernels import primitives

Emitter = Callable[..., Any]
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_ZERO_IS_UNDEFINED = ir.IntType(1)(False)
_BLOCK = ir.VectorType(_BYTE, primitives.BLOCK)


class Span(types.Type):  # type: ignore[misc]
    """Unlike Numba's own arrays, it takes no negative index, so that one comparison checks both of its ends."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self.wide = types.int64 if isinstance(item, types.Integer) else item
        super().__init__(f"Span({item})")


@register_model(Span)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: Span) -> None:
        super().__init__(manager, span, [("items", types.CPointer(span.item)), ("length", types.int64)])


def unpack(context: Any, builder: Any, kinds: Any, frame: Any) -> Any:
    """Return a kernel's arguments, from the words that `calling` has packed."""
    values, places = [], iter(range(2 * len(kinds)))

    def next_word() -> Any:
        return builder.load(builder.gep(frame, [_WORD(next(places))]))

    for kind in kinds:
        if isinstance(kind, Span):
            items = builder.inttoptr(next_word(), context.get_value_type(types.CPointer(kind.item)))
            values.append(cgutils.make_anonymous_struct(builder, [items, next_word()]))
        else:
            values.append(next_word())
    return context.make_tuple(builder, kinds, values)


def _require(context: Any, builder: Any, condition: Any) -> None:
    with builder.if_then(builder.not_(condition), likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ())


def _place(context: Any, builder: Any, span: Any, index: Any) -> Any:
    _require(context, builder, builder.icmp_unsigned("<", index, builder.extract_value(span, 1)))
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


@type_callable(len)  # type: ignore[untyped-decorator]
def _type_length(_: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, Span) else None


@lower_builtin(len, Span)  # type: ignore[untyped-decorator]
def _length(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    return builder.extract_value(given[0], 1)


@type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_get(_: Any) -> Any:
    return lambda span, index: span.wide(span, types.int64) if isinstance(span, Span) else None


@lower_builtin(operator.getitem, Span, types.int64)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    span = signature.args[0]
    return context.cast(builder, builder.load(_place(context, builder, *given), align=1), span.item, span.wide)


@type_callable(operator.setitem)  # type: ignore[untyped-decorator]
def _type_set(_: Any) -> Any:
    return lambda span, index, value: types.none(span, types.int64, span.item) if isinstance(span, Span) else None


@lower_builtin(operator.setitem, Span, types.int64, types.Any)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    builder.store(given[2], _place(context, builder, *given[:2]), align=1)
    return context.get_dummy_value()


def _wrap_around(operation: str) -> None:
    """Numba's own arithmetic promises LLVM that it never overflows, and a kernel that did would be compiled wrongly."""
    for function in (getattr(operator, operation), getattr(operator, f"i{operation}")):
        lower_builtin(function, types.int64, types.int64)(
            lambda _, builder, __, given: getattr(builder, operation)(*given)
        )


for _operation in ("add", "sub", "mul"):
    _wrap_around(_operation)


def _emits(function: Callable[..., Any]) -> Callable[[Emitter], None]:
    """Give a primitive its instructions. Its types are those of its annotations."""
    known = {
        int: types.int64,
        float: types.float64,
        bool: types.boolean,
        None: types.none,
        primitives.Int64s: Span(types.int64),
    }
    *parameters, result = (known.get(hint, Span(types.uint8)) for hint in function.__annotations__.values())

    def register(emit: Emitter) -> None:
        typers = {1: lambda a: result(*parameters), 2: lambda a, b: result(*parameters)}
        type_callable(function)(lambda _: typers.get(len(parameters), lambda a, b, c: result(*parameters)))
        lower_builtin(function, *parameters)(lambda context, builder, _, given: emit(context, builder, *given))

    return register


def _load(context: Any, builder: Any, data: Any, at: Any, kind: Any, size: int) -> Any:
    """Near the end, the bytes that are there are first copied over zeros."""
    items, length = builder.extract_value(data, 0), builder.extract_value(data, 1)
    is_long = builder.icmp_signed(">=", length, _WORD(size))
    places = builder.select(is_long, builder.sub(length, _WORD(size - 1)), _WORD(0))
    result, padded = cgutils.alloca_once(builder, kind), cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_unsigned("<", at, places), likely=True) as (inside, at_end):
        with inside:
            builder.store(builder.load(builder.bitcast(builder.gep(items, [at]), kind.as_pointer()), align=1), result)
        with at_end:
            _require(context, builder, builder.icmp_signed(">=", at, _WORD(0)))
            builder.store(kind(None), padded)
            with cgutils.for_range(builder, builder.sub(length, at)) as loop:
                # A plain load would make this loop a call of memcpy, around which the caller saves its registers.
                byte = builder.load_atomic(builder.gep(items, [builder.add(at, loop.index)]), "monotonic", 1)
                builder.store(byte, builder.gep(builder.bitcast(padded, _BYTE.as_pointer()), [loop.index]))
            builder.store(builder.load(padded), result)
    return builder.load(result)


def _compared(context: Any, builder: Any, data: Any, at: Any, how: str, byte: Any) -> Any:
    one = builder.insert_element(_BLOCK(None), builder.trunc(byte, _BYTE), _WORD(0))
    repeated = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), primitives.BLOCK)(None))
    bits = builder.icmp_signed(how, _load(context, builder, data, at, _BLOCK, primitives.BLOCK), repeated)
    return builder.zext(builder.bitcast(bits, ir.IntType(primitives.BLOCK)), _WORD)


@_emits(primitives.put_word)
def _put_word(context: Any, builder: Any, data: Any, at: Any, word: Any) -> Any:
    start = _place(context, builder, data, at)
    _place(context, builder, data, builder.add(at, _WORD(7)))
    builder.store(word, builder.bitcast(start, _WORD.as_pointer()), align=1)
    return context.get_dummy_value()


def _prefetch(context: Any, builder: Any, words: Any, at: Any) -> Any:
    place, number = (
        builder.bitcast(builder.gep(builder.extract_value(words, 0), [at]), _BYTE.as_pointer()),
        ir.IntType(32),
    )
    kind = ir.FunctionType(ir.VoidType(), [place.type, number, number, number])
    # The numbers say: to read, into all levels of the cache, as data.
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [place, *map(number, (0, 3, 1))]
    )
    return context.get_dummy_value()


@_emits(primitives.high_product)
def _high_product(context: Any, builder: Any, a: Any, b: Any) -> Any:
    double = ir.IntType(128)
    return builder.trunc(builder.lshr(builder.mul(builder.zext(a, double), builder.zext(b, double)), double(64)), _WORD)


_emits(primitives.prefetch)(_prefetch)
_emits(primitives.prefetch_bytes)(_prefetch)
_emits(primitives.word_at)(lambda context, builder, data, at: _load(context, builder, data, at, _WORD, 8))
_emits(primitives.bytes_equal)(
    lambda context, builder, data, at, byte: _compared(context, builder, data, at, "==", byte)
)
_emits(primitives.bytes_outside)(
    lambda context, builder, data, at, low: _compared(context, builder, data, at, "<", low)
)
_emits(primitives.trailing_zeros)(lambda _, builder, word: builder.cttz(word, _ZERO_IS_UNDEFINED))
_emits(primitives.leading_zeros)(lambda _, builder, word: builder.ctlz(word, _ZERO_IS_UNDEFINED))
_emits(primitives.count_ones)(lambda _, builder, word: builder.ctpop(word))
_emits(primitives.shift_right)(lambda _, builder, word, places: builder.lshr(word, builder.and_(places, _WORD(63))))
_emits(primitives.is_below)(lambda _, builder, a, b: builder.icmp_unsigned("<", a, b))
_emits(primitives.bits_of)(lambda _, builder, value: builder.bitcast(value, _WORD))
_emits(primitives.float_of)(lambda _, builder, bits: builder.bitcast(bits, ir.DoubleType()))
