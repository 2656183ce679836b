"""Operations that read the bits of a vector as integers."""

from llvmlite import ir

from .simd import (
    AVX2,
    AVX512,
    BUILDER,
    INT_VECTOR,
    LANES,
    VECTOR,
    Value,
    call_intrinsic,
    convert_operand,
    to_vector,
    where,
)


def compute_doubled_sign(value: Value) -> Value:
    """2 sign(lane), where sign(+0) is 0 as in torch."""
    if not AVX2:
        return where(value.not_equals(0.0), to_vector(2.0).flip_sign(value), 0.0)
    # As integers, the bits of -2.0 are the negative of the bits of 2.0.
    builder = BUILDER.get()
    bits = (builder.bitcast(x.ir, INT_VECTOR) for x in (to_vector(2.0), value))
    return Value(
        builder.bitcast(call_intrinsic("llvm.x86.avx2.psign.d", INT_VECTOR, *bits), VECTOR)
    )


def pack_integers(values: list[Value]) -> Value:
    """Round two vectors to 16 bits, or four to 8 bits, and put all their bits into one vector."""
    builder, num_bits = BUILDER.get(), 32 // len(values)
    packed, mask = (convert_operand(bits, INT_VECTOR) for bits in (0, 2**num_bits - 1))
    for i, value in enumerate(values):
        # Adding 1.5 * 2 ** 23 leaves the rounded integer in the low bits of the mantissa.
        bits = builder.and_(builder.bitcast((value + 1.5 * 2**23).ir, INT_VECTOR), mask)
        packed = builder.or_(packed, builder.shl(bits, convert_operand(i * num_bits, INT_VECTOR)))
    return Value(builder.bitcast(packed, VECTOR))


def _add_integer_results(
    total: Value, name: str, operand_bits: int, result_bits: int, *operands: Value
) -> Value:
    builder = BUILDER.get()
    operand_type, result_type = (
        ir.VectorType(ir.IntType(bits), LANES * 32 // bits) for bits in (operand_bits, result_bits)
    )
    arguments = (builder.bitcast(operand.ir, operand_type) for operand in operands)
    result = builder.bitcast(call_intrinsic(name, result_type, *arguments), INT_VECTOR)
    bits = builder.add(builder.bitcast(total.ir, INT_VECTOR), result)
    return Value(builder.bitcast(bits, VECTOR))


def add_int16_products(total: Value, first: Value, second: Value) -> Value:
    """Add the products of two vectors of int16 to the int32 lanes of `total`."""
    name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
    return _add_integer_results(total, name, 16, 32, first, second)


def add_uint8_distances(total: Value, first: Value, second: Value) -> Value:
    """Add the absolute differences of two vectors of uint8 to the int32 lanes of `total`."""
    name = "llvm.x86.avx512.psad.bw.512" if AVX512 else "llvm.x86.avx2.psad.bw"
    return _add_integer_results(total, name, 8, 64, first, second)


def convert_int32_lanes(value: Value) -> Value:
    """Convert lanes that hold the bits of an int32 to float32."""
    builder = BUILDER.get()
    return Value(builder.sitofp(builder.bitcast(value.ir, INT_VECTOR), VECTOR))
