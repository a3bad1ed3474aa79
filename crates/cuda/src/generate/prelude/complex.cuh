// Complex numbers, for the programs that have any. Both widths compute in double, by the formulas
// of the reference evaluator.

typedef c128 Wide;
template <class T> inline Wide to_wide(Complex<T> z) { return {z.re, z.im}; }
inline Wide to_wide(double x) { return {x, 0}; }
template <class T> inline c64 to_c64(T x) { Wide z = to_wide(x); return {(float)z.re, (float)z.im}; }

inline bool operator==(Wide a, Wide b) { return a.re == b.re && a.im == b.im; }
inline bool operator!=(Wide a, Wide b) { return !(a == b); }
inline bool operator<(Wide a, Wide b) { return a.re < b.re || (a.re == b.re && a.im < b.im); }
inline bool operator<=(Wide a, Wide b) { return a < b || a == b; }
inline bool operator>(Wide a, Wide b) { return b < a; }
inline bool operator>=(Wide a, Wide b) { return b <= a; }

inline bool is_zero(Wide z) { return z.re == 0 && z.im == 0; }
inline Wide scaled(Wide z, double by) { return {z.re * by, z.im * by}; }
inline Wide unscaled(Wide z, double by) { return {z.re / by, z.im / by}; }
inline Wide polar(double radius, double angle) { return {radius * cos(angle), radius * sin(angle)}; }
inline Wide times_i(Wide z) { return {-z.im, z.re}; }
inline Wide over_i(Wide z) { return {z.im, -z.re}; }

inline double complex_abs(Wide z) { return hypot(z.re, z.im); }
inline double complex_real(Wide z) { return z.re; }
inline double complex_imag(Wide z) { return z.im; }
inline Wide complex_negate(Wide z) { return {-z.re, -z.im}; }
inline Wide complex_sign(Wide z) { return is_zero(z) ? z : unscaled(z, complex_abs(z)); }
inline Wide complex_add(Wide a, Wide b) { return {a.re + b.re, a.im + b.im}; }
template <class T> inline void add_compensated(Complex<T>& total, Complex<T>& excess, Complex<T> term) {
    add_compensated(total.re, excess.re, term.re);
    add_compensated(total.im, excess.im, term.im);
}
inline Wide complex_subtract(Wide a, Wide b) { return {a.re - b.re, a.im - b.im}; }
inline Wide complex_multiply(Wide a, Wide b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
inline Wide complex_maximum(Wide a, Wide b) { return a >= b || (!(a < b) && a != a) ? a : b; }
inline Wide complex_minimum(Wide a, Wide b) { return a <= b || (!(a > b) && a != a) ? a : b; }

inline Wide complex_divide(Wide a, Wide b) {
    if (is_zero(b)) return scaled(a, copysign(infinity(), b.re));
    bool is_infinite = b == b && !(float_is_finite(b.re) && float_is_finite(b.im));
    if (is_infinite && float_is_finite(a.re) && float_is_finite(a.im)) return {0, 0};
    if (fabs(b.re) >= fabs(b.im)) {
        double ratio = b.im / b.re;
        return unscaled({a.re + a.im * ratio, a.im - a.re * ratio}, b.re + b.im * ratio);
    }
    double ratio = b.re / b.im;
    return unscaled({a.re * ratio + a.im, a.im * ratio - a.re}, b.im + b.re * ratio);
}

inline Wide complex_sqrt(Wide z) {
    if (fabs(z.im) == infinity()) return {infinity(), z.im};
    double larger = sqrt(fabs(z.re) / 2 + complex_abs(z) / 2);
    double smaller = larger == 0 ? 0 : fabs(z.im) / (2 * larger);
    return z.re >= 0 ? Wide{larger, copysign(smaller, z.im)} : Wide{smaller, copysign(larger, z.im)};
}
inline Wide complex_rsqrt(Wide z) { return complex_divide({1, 0}, complex_sqrt(z)); }
inline Wide complex_cbrt(Wide z) { return polar(cbrt(complex_abs(z)), atan2(z.im, z.re) / 3); }

inline Wide complex_exponential(Wide z) {
    if (z.im == 0) return {exp(z.re), z.im};
    if (fabs(z.re) == infinity() && !float_is_finite(z.im))
        return z.re < 0 ? Wide{0, 0} : Wide{z.re, z.im - z.im};
    return polar(exp(z.re), z.im);
}
inline Wide complex_exponential_minus_one(Wide z) {
    double half = sin(z.im / 2);
    return {expm1(z.re) * cos(z.im) - 2 * half * half, complex_exponential(z).im};
}
inline Wide complex_log(Wide z) { return {log(complex_abs(z)), atan2(z.im, z.re)}; }
inline Wide complex_log_plus_one(Wide z) {
    Wide plain = complex_log({z.re + 1, z.im});
    if (complex_abs(z) > 0.5) return plain;
    return {log1p(z.re * (2 + z.re) + z.im * z.im) / 2, plain.im};
}
inline Wide complex_logistic(Wide z) {
    return complex_divide({1, 0}, complex_add({1, 0}, complex_exponential(complex_negate(z))));
}
inline Wide complex_power(Wide a, Wide b) {
    if (is_zero(b) || a == Wide{1, 0}) return {1, 0};
    const bool is_infinity = a == Wide{infinity(), 0} && b.im == 0;
    if ((is_zero(a) && b.re > 0) || (is_infinity && b.re < 0)) return {0, 0};
    if (is_infinity && b.re > 0) return {infinity(), 0};
    const Wide exponent = complex_multiply(b, complex_log(a));
    if (float_is_finite(exponent.im)) return complex_exponential(exponent);
    return {exponent.im - exponent.im, exponent.im - exponent.im};
}

inline Wide complex_sine(Wide z) { return {sin(z.re) * cosh(z.im), cos(z.re) * sinh(z.im)}; }
inline Wide complex_cosine(Wide z) { return {cos(z.re) * cosh(z.im), -sin(z.re) * sinh(z.im)}; }
inline Wide complex_tanh(Wide z) {
    if (fabs(z.re) > 20) return {copysign(1.0, z.re), 2 * sin(2 * z.im) * exp(-2 * fabs(z.re))};
    double s = sinh(z.re), t = tan(z.im), secant_squared = 1 + t * t;
    return unscaled({secant_squared * cosh(z.re) * s, t}, 1 + secant_squared * s * s);
}
inline Wide complex_tan(Wide z) { return over_i(complex_tanh(times_i(z))); }
inline Wide complex_atan2(Wide a, Wide b) {
    Wide length = complex_sqrt(complex_add(complex_multiply(a, a), complex_multiply(b, b)));
    return over_i(complex_log(complex_divide(complex_add(b, times_i(a)), length)));
}
