// The types of elements, and the ops on real ones. NVRTC has no standard headers, so no part of the
// prelude includes any.
//
// Registers hold an element as memory does. An op widens its operands to one of i32, u32, i64,
// u64, float and double, and its result is wrapped or rounded once. Each op means what it does in the
// reference evaluator.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

template <class T> struct Complex { T re, im; };
typedef Complex<float> c64;
typedef Complex<double> c128;

template <class To, class From> inline To bits_as(From from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

inline i64 clamp_index(i64 index, i64 most) { return index < 0 ? 0 : index > most ? most : index; }
inline double infinity() { return bits_as<double>(0x7ff0000000000000ull); }

// Narrow floats. The hardware's conversions keep neither the sign nor the payload of a NaN.

inline float from_bf16(u16 bits) { return bits_as<float>((u32)bits << 16); }

#ifdef __CUDACC_RTC__
inline float from_f16(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
inline u16 to_f16(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

#if __CUDA_ARCH__ >= 800
inline u16 to_bf16(float x) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#else
inline u16 to_bf16(float x) {
    u32 bits = bits_as<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

// Signs. The hardware's negation is arithmetic, which may lose a NaN's, so these work on bits. The
// compiler would turn plain C++ back into that arithmetic.

inline u16 flip_sign(u16 x) { return x ^ 0x8000; }
inline u16 clear_sign(u16 x) { return x & 0x7fff; }

#ifdef __CUDACC_RTC__
inline float flip_sign(float x) {
    asm("xor.b32 %0, %0, 0x80000000;" : "+f"(x));
    return x;
}
inline float clear_sign(float x) {
    asm("and.b32 %0, %0, 0x7fffffff;" : "+f"(x));
    return x;
}
inline double flip_sign(double x) {
    asm("xor.b64 %0, %0, 0x8000000000000000;" : "+d"(x));
    return x;
}
inline double clear_sign(double x) {
    asm("and.b64 %0, %0, 0x7fffffffffffffff;" : "+d"(x));
    return x;
}
#endif

// Integers. BITS is the element's own width, which may be less than T's.

template <class T> inline bool is_negative(T x) { return (T)-1 < (T)0 && (i64)x < 0; }
template <int BITS, class T> inline u64 own_bits(T x) { return (u64)x & ~0ull >> (64 - BITS); }

#define INTEGER_OP template <int BITS, class T> inline T
INTEGER_OP int_negate(T x) { return 0 - (u64)x; }
INTEGER_OP int_abs(T x) { return is_negative(x) ? 0 - (u64)x : x; }
INTEGER_OP int_sign(T x) { return is_negative(x) ? -1 : x != 0; }
INTEGER_OP int_not(T x) { return BITS == 1 ? x ^ 1 : ~x; }
INTEGER_OP int_popcnt(T x) { return __popcll(own_bits<BITS>(x)); }
INTEGER_OP int_count_leading_zeros(T x) { return __clzll(own_bits<BITS>(x)) - (64 - BITS); }
INTEGER_OP int_add(T x, T y) { return (u64)x + (u64)y; }
INTEGER_OP int_subtract(T x, T y) { return (u64)x - (u64)y; }
INTEGER_OP int_multiply(T x, T y) { return (u64)x * (u64)y; }
INTEGER_OP int_divide(T x, T y) {
    return y == 0 ? (T)-1 : is_negative(y) && y == (T)-1 ? int_negate<BITS>(x) : x / y;
}
INTEGER_OP int_remainder(T x, T y) { return y == 0 ? x : is_negative(y) && y == (T)-1 ? 0 : x % y; }
INTEGER_OP int_maximum(T x, T y) { return x > y ? x : y; }
INTEGER_OP int_minimum(T x, T y) { return x < y ? x : y; }
INTEGER_OP int_and(T x, T y) { return x & y; }
INTEGER_OP int_or(T x, T y) { return x | y; }
INTEGER_OP int_xor(T x, T y) { return x ^ y; }
INTEGER_OP int_shift_left(T x, T y) { return (u64)y < BITS ? (T)((u64)x << y) : 0; }
INTEGER_OP int_shift_right_logical(T x, T y) { return (u64)y < BITS ? (T)(own_bits<BITS>(x) >> y) : 0; }
INTEGER_OP int_shift_right_arithmetic(T x, T y) {
    return (i64)((u64)x << (64 - BITS)) >> (64 - BITS) >> ((u64)y < BITS ? y : BITS - 1);
}
INTEGER_OP int_power(T x, T y) {
    if (is_negative(y) && x != 1 && x != (T)-1) return 0;
    u64 power = 1, square = x;
    for (u64 rest = own_bits<BITS>(y); rest; rest >>= 1, square *= square)
        if (rest & 1) power *= square;
    return power;
}

// A float as an integer of BITS bits, saturated. NaN gives zero.
template <int BITS, class T, class F> inline T saturate(F x) {
    const bool is_signed = (T)-1 < (T)0;
    const T most = ~0ull >> (64 - BITS + is_signed), least = is_signed ? ~most : 0;
    return x != x ? 0 : x >= (F)most ? most : x <= (F)least ? least : (T)x;
}

// Floats.

// An integer that orders as the float does in total order.
inline i32 total_key(float x) { i32 b = bits_as<i32>(x); return b ^ (i32)((u32)(b >> 31) >> 1); }
inline i64 total_key(double x) { i64 b = bits_as<i64>(x); return b ^ (i64)((u64)(b >> 63) >> 1); }

#define FROM_LIBRARY(op, name) \
    inline float op(float x) { return name##f(x); } \
    inline double op(double x) { return name(x); }
#define FROM_LIBRARY_2(op, name) \
    inline float op(float x, float y) { return name##f(x, y); } \
    inline double op(double x, double y) { return name(x, y); }
FROM_LIBRARY(float_abs, fabs)
FROM_LIBRARY(float_floor, floor)
FROM_LIBRARY(float_ceil, ceil)
FROM_LIBRARY(float_round_nearest_even, rint)
FROM_LIBRARY(float_round_nearest_afz, round)
FROM_LIBRARY(float_sqrt, sqrt)
FROM_LIBRARY(float_rsqrt, rsqrt)
FROM_LIBRARY(float_cbrt, cbrt)
FROM_LIBRARY(float_exponential, exp)
FROM_LIBRARY(float_exponential_minus_one, expm1)
FROM_LIBRARY(float_log, log)
FROM_LIBRARY(float_log_plus_one, log1p)
FROM_LIBRARY(float_sine, sin)
FROM_LIBRARY(float_cosine, cos)
FROM_LIBRARY(float_tan, tan)
FROM_LIBRARY(float_tanh, tanh)
FROM_LIBRARY(float_erf, erf)
FROM_LIBRARY(float_erfc, erfc)
FROM_LIBRARY_2(float_remainder, fmod)
FROM_LIBRARY_2(float_power, pow)
FROM_LIBRARY_2(float_atan2, atan2)
// Near its zeros, the library's function of a float has a large relative error.
inline double float_lgamma(double x) { return lgamma(x); }
inline float multiply_add(float x, float y, float z) { return fmaf(x, y, z); }
inline double multiply_add(double x, double y, double z) { return fma(x, y, z); }

#define FLOAT_OP template <class T> inline T
FLOAT_OP float_sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
FLOAT_OP float_add(T x, T y) { return x + y; }
FLOAT_OP float_subtract(T x, T y) { return x - y; }
FLOAT_OP float_multiply(T x, T y) { return x * y; }
FLOAT_OP float_divide(T x, T y) { return x / y; }
FLOAT_OP float_maximum(T x, T y) { return x != x ? x : y != y || total_key(y) > total_key(x) ? y : x; }
FLOAT_OP float_minimum(T x, T y) { return x != x ? x : y != y || total_key(y) < total_key(x) ? y : x; }
template <class T> inline bool float_is_finite(T x) { return float_abs(x) < (T)infinity(); }

// Adds a term, less the excess that earlier roundings left in the total, and finds the new excess.
template <class T> inline void add_compensated(T& total, T& excess, T term) {
    const T before = total, due = term - excess;
    total = before + due;
    const T taken = total - before, error = (taken - due) + ((total - taken) - before);
    excess = float_is_finite(error) ? error : 0;
}
