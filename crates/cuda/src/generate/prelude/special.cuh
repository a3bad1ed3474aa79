// Special functions, in double, by the formulas of the reference evaluator.

const double PI = 3.141592653589793;
// From here on, the asymptotic series below are exact to double's precision.
const int ASYMPTOTIC = 20;
const int BERNOULLI_COUNT = 8;

// The Bernoulli number B2k.
inline double bernoulli(int k) {
    const double numbers[BERNOULLI_COUNT] = {
        1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510};
    return numbers[k - 1];
}

inline double not_a_number() { return bits_as<double>(0x7ff8000000000000ull); }
inline bool is_whole(double x) { return x - trunc(x) == 0; }

inline double special_lgamma(double x) { return lgamma(x); }

inline double special_digamma(double x) {
    double sum = 0;
    if (x <= 0) {
        const double fraction = x - round(x);
        if (fraction == 0) return not_a_number();
        sum = -PI / tan(PI * fraction);
        x = 1 - x;
    }
    for (; x < ASYMPTOTIC / 2; x += 1) sum -= 1 / x;
    double series = 0;
    for (int k = BERNOULLI_COUNT; k > 0; k--) series = (series + bernoulli(k) / (2 * k)) / (x * x);
    return sum + log(x) - 0.5 / x - series;
}

// The sum of (q + k)^-s over all k >= 0, for a positive q.
inline double euler_maclaurin(double s, double q) {
    double head = 0;
#pragma unroll 1
    for (int k = ASYMPTOTIC - 1; k >= 0; k--) head += pow(q + k, -s);
    const double base = q + ASYMPTOTIC, power = pow(base, -s);
    double tail = pow(base, 1 - s) / (s - 1) + power / 2, factor = power * s / (2 * base);
    for (int k = 2; k <= 2 * BERNOULLI_COUNT; k += 2) {
        tail += bernoulli(k / 2) * factor;
        factor *= (s + k - 1) * (s + k) / ((k + 1) * (k + 2) * base * base);
    }
    return head + tail;
}

inline double special_zeta(double s, double q) {
    const bool is_even = fmod(s, 2.0) == 0;
    if (s == 1 || (s > 1 && q <= 0 && is_whole(q) && is_even)) return infinity();
    if (s < 1 || (q <= 0 && (is_whole(q) || !is_whole(s)))) return not_a_number();
    if (!(q < 0)) return euler_maclaurin(s, q);
    // The terms of negative base are a difference of two tails, whatever their number.
    const double first = q - floor(q);
    const double negative = euler_maclaurin(s, 1 - first) - euler_maclaurin(s, 1 - q);
    return euler_maclaurin(s, first) + (is_even ? negative : -negative);
}

inline double special_polygamma(double n, double x) {
    if (n == 0) return special_digamma(x);
    if (n < 0 || !is_whole(n)) return not_a_number();
    return (fmod(n, 2.0) == 1 ? 1 : -1) * tgamma(n + 1) * special_zeta(n + 1, x);
}

inline double special_bessel_i1e(double signed_x) {
    const double x = fabs(signed_x);
    double sum = 1;
    if (x < ASYMPTOTIC) {
        for (int k = 44; k > 0; k--) sum = 1 + x * x / (4 * k * (k + 1)) * sum;
        return copysign(exp(-x) * x / 2 * sum, signed_x);
    }
    for (int k = 29; k > 0; k--) sum = 1 + ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * x) * sum;
    return copysign(sum / sqrt(2 * PI * x), signed_x);
}

inline Wide conjugate(Wide z) { return {z.re, -z.im}; }

inline Wide special_asin(Wide z) {
    const Wide below = complex_sqrt({1 - z.re, -z.im}), above = complex_sqrt({z.re + 1, z.im});
    return {atan2(z.re, complex_multiply(below, above).re),
            asinh(complex_multiply(conjugate(below), above).im)};
}
inline Wide special_acos(Wide z) {
    const Wide below = complex_sqrt({1 - z.re, -z.im}), above = complex_sqrt({z.re + 1, z.im});
    return {2 * atan2(below.re, above.re), asinh(complex_multiply(conjugate(above), below).im)};
}
inline Wide special_acosh(Wide z) {
    const Wide below = complex_sqrt({z.re - 1, z.im}), above = complex_sqrt({z.re + 1, z.im});
    return {asinh(complex_multiply(conjugate(below), above).re), 2 * atan2(below.im, above.re)};
}
inline Wide special_atanh(Wide z) {
    return unscaled(complex_subtract(complex_log_plus_one(z), complex_log_plus_one(complex_negate(z))), 2);
}
inline Wide special_asinh(Wide z) { return over_i(special_asin(times_i(z))); }
inline Wide special_atan(Wide z) { return over_i(special_atanh(times_i(z))); }
inline Wide special_sinh(Wide z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
inline Wide special_cosh(Wide z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
