// Threads that work together. Every thread of a block must make each of these calls.

const u32 BLOCK = 256, WARP = 32;

// A kernel's phases take turns with the same shared memory. It comes in two sizes, so that most
// kernels leave room for many blocks.
const int SMALL_SHARED = 8 << 10, LARGE_SHARED = 24 << 10;

template <int BYTES> inline void* shared_bytes() {
    __shared__ Pack<u32, 4> words[BYTES / 16];
    return words;
}

template <class T, int COUNT> inline T* shared() {
    static_assert(COUNT * sizeof(T) <= LARGE_SHARED);
    return (T*)shared_bytes<(COUNT * sizeof(T) <= SMALL_SHARED ? SMALL_SHARED : LARGE_SHARED)>();
}

// Whether all the grid's other blocks have come here, in which case this one sees what they stored.
// One kernel of a module runs at a time, and the count wraps to zero for the next.
__device__ u32 finished_blocks;

inline bool is_last_block(u32 blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicInc(&finished_blocks, blocks - 1) == blocks - 1;
    __syncthreads();
    if (is_last) __threadfence();
    return is_last;
}

template <class T> inline T shuffle_xor(T value, int mask) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    for (u32& word : words) word = __shfl_xor_sync(~0u, word, mask);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Takes the block as tiles of Y rows of X threads, and gives each thread the totals of its column.
// A row lies within a warp.
template <int X, int Y, class T, int N, class Op> inline void combine(T (&values)[N], Op op) {
#pragma unroll
    for (int at = 0; at < N; at++) {
#pragma unroll
        for (int mask = X; mask < X * Y && mask < WARP; mask *= 2)
            values[at] = op(values[at], shuffle_xor(values[at], mask));
    }
    if constexpr (Y > 1 && X * Y > WARP) {
        const int WARPS = X * Y / WARP, STRIDE = BLOCK / WARP * X, AT_ONCE = SMALL_SHARED / sizeof(T) / STRIDE;
        const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        T* const partials = shared<T, AT_ONCE * STRIDE>();
        const T* const of_tile = partials + warp / WARPS * WARPS * X + lane % X;
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            __syncthreads();
#pragma unroll
            for (int at = first; at < N && at < first + AT_ONCE; at++)
                if (lane < X) partials[(at - first) * STRIDE + warp * X + lane] = values[at];
            __syncthreads();
#pragma unroll
            for (int at = first; at < N && at < first + AT_ONCE; at++) {
                values[at] = of_tile[(at - first) * STRIDE];
                for (int other = 1; other < WARPS; other++)
                    values[at] = op(values[at], of_tile[(at - first) * STRIDE + other * X]);
            }
        }
    }
}

// With tiles as above: calls `take` with the value of each thread above this one, from the top.
template <int X, int Y, class T, class Take> inline void for_each_above(T value, Take take) {
    T* const values = shared<T, BLOCK>();
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    for (u32 rows = threadIdx.x / X % Y; rows > 0; rows--) take(values[threadIdx.x - rows * X]);
}

// In place of an index: no element, which comes after all.
const u32 NO_INDEX = ~0u;

// Leaves the RUN greatest of TILE keys first and in order, with their indices, of which the lower
// wins a tie. Both are powers of two. Runs are sorted, and then of each two the better half is kept.
template <int TILE, int RUN, class Key> inline void put_greatest_first(Key* keys, u32* indices) {
    const auto order = [&](u32 low, u32 high) {
        const Key x = keys[low], y = keys[high];
        const u32 i = indices[low], j = indices[high];
        if (j != NO_INDEX && (i == NO_INDEX || y > x || (y == x && j < i)))
            keys[low] = y, keys[high] = x, indices[low] = j, indices[high] = i;
    };
    // Compares within spans, of the runs that begin `gap` apart.
    const auto round = [&](u32 gap, u32 span, bool mirrors) {
        __syncthreads();
        for (u32 item = threadIdx.x; item < TILE / gap * (RUN / 2); item += BLOCK) {
            const u32 pair = item % (RUN / 2), low = item / (RUN / 2) * gap + 2 * pair - (pair & (span / 2 - 1));
            order(low, low ^ (mirrors ? span - 1 : span / 2));
        }
    };
    for (u32 run = 2; run <= RUN; run *= 2)
        for (u32 span = run; span >= 2; span /= 2) round(RUN, span, span == run);
    for (u32 gap = 2 * RUN; gap <= TILE; gap *= 2) {
        __syncthreads();
        for (u32 item = threadIdx.x; item < TILE / gap * RUN; item += BLOCK)
            order(item / RUN * gap + item % RUN, item / RUN * gap + gap / 2 + RUN - 1 - item % RUN);
        for (u32 span = RUN; span >= 2; span /= 2) round(gap, span, false);
    }
    __syncthreads();
}
