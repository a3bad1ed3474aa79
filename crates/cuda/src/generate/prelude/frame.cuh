// A kernel's one parameter: plain numbers, and words that stand for addresses.
template <int N> struct Arguments { unsigned long long at[N]; };

// A word is an address, unless its top bit is set. It then has the number of an allocation in a
// table of them, above an offset of 40 bits.
inline unsigned long long address_of(unsigned long long word, const unsigned long long* frame) {
    return word >> 63 ? frame[word << 1 >> 41] + (word << 24 >> 24) : word;
}
