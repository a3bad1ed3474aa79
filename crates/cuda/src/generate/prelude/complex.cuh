// What legal nests do with complex numbers, besides moving them.

template <class T> inline Complex<T> float_complex(T x, T y) { return {x, y}; }
template <class T> inline T complex_real(Complex<T> z) { return z.re; }
template <class T> inline T complex_imag(Complex<T> z) { return z.im; }

template <class T> inline Complex<T> complex_add(Complex<T> a, Complex<T> b) {
    return {a.re + b.re, a.im + b.im};
}

template <class T> inline Complex<T> multiply_add(Complex<T> a, Complex<T> b, Complex<T> sum) {
    return {multiply_add(-a.im, b.im, multiply_add(a.re, b.re, sum.re)),
            multiply_add(a.im, b.re, multiply_add(a.re, b.im, sum.im))};
}

template <class T> inline void add_compensated(Complex<T>& total, Complex<T>& excess, Complex<T> term) {
    add_compensated(total.re, excess.re, term.re);
    add_compensated(total.im, excess.im, term.im);
}
