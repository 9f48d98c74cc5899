// Loops that run at the machine's peak. Each returns the work that it did.
#include <cstdint>

#ifdef __AVX512F__
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

// Nothing can be computed ahead from these, nor dropped on its way into them.
static volatile float source = 0.5f;
static thread_local volatile float sink;

// Enough independent chains to hide the latency of a multiply-add.
extern "C" double multiply_add() {
    constexpr int CHAINS = 12, STEPS = 400000;
    double operations = 0;
#pragma omp parallel reduction(+ : operations)
    {
        Vector factor = Vector{} + source, term = Vector{} + source, chains[CHAINS], total = {};
#pragma GCC unroll 12
        for (int c = 0; c < CHAINS; c++) chains[c] = Vector{} + source;
        for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
            for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * factor + term;
#pragma GCC unroll 12
        for (int c = 0; c < CHAINS; c++) total += chains[c];
        for (int lane = 0; lane < LANES; lane++) sink = total[lane];
        operations += 2.0 * LANES * CHAINS * STEPS;
    }
    return operations;
}

// Each thread reads its own part, from several streams at once, which keeps more loads in flight than one does.
extern "C" double read_all(const float* data, int64_t count) {
    constexpr int STREAMS = 4, WIDTH = 2;
    const int64_t length = count / (STREAMS * WIDTH * LANES), passes = 1 + (1 << 22) / count;
#pragma omp parallel
    {
        Vector sums[STREAMS * WIDTH] = {}, total = {};
        for (int64_t pass = 0; pass < passes; pass++)
#pragma omp for schedule(static) nowait
            for (int64_t i = 0; i < length; i++)
#pragma GCC unroll 8
                for (int s = 0; s < STREAMS * WIDTH; s++)
                    sums[s] += ((const Vector*)data)[(s / WIDTH * length + i) * WIDTH + s % WIDTH];
#pragma GCC unroll 8
        for (int s = 0; s < STREAMS * WIDTH; s++) total += sums[s];
        for (int lane = 0; lane < LANES; lane++) sink = total[lane];
    }
    return 4.0 * LANES * STREAMS * WIDTH * length * passes;
}
