export const EXAMPLES = [
  {
    title: "Matrix product",
    sizes: { M: 256, K: 512, N: 384 },
    source: `def matmul(float(M, K) A, float(K, N) B) -> (C) {
    C(m, n) +=! A(m, k) * B(k, n)
}`,
  },
  {
    title: "Dense layer with ReLU",
    sizes: { T: 128, K: 768, N: 512 },
    source: `# The bias and the ReLU are fused into the product.
def dense_relu(float(T, K) X, float(N, K) W, float(N) Bias) -> (Y) {
    Y(t, n) +=! X(t, k) * W(n, k)
    Y(t, n) = fmax(Y(t, n) + Bias(n), 0)
}`,
  },
  {
    title: "A range of batch sizes",
    sizes: { Batch: [1, 256], K: 512, N: 256 },
    source: `# One job serves every batch size of the range.
def project(float(Batch, K) X, float(N, K) W) -> (Y) {
    Y(b, n) +=! X(b, k) * W(n, k)
}`,
  },
  {
    title: "Attention",
    sizes: { H: 4, L: 1024, D: 64 },
    source: `# The search also tries other algorithms, such as one that never holds all the scores.
def attention(float(H, L, D) Q, float(H, L, D) K, float(H, L, D) V) -> (Y) {
    Score(h, i, j) +=! Q(h, i, d) * K(h, j, d)
    Top(h, i) max=! Score(h, i, j)
    Weight(h, i, j) = exp(Score(h, i, j) - Top(h, i))
    Total(h, i) +=! Weight(h, i, j)
    Y(h, i, d) +=! Weight(h, i, j) * V(h, j, d)
    Y(h, i, d) = Y(h, i, d) / Total(h, i)
}`,
  },
  {
    title: "Strided convolution",
    sizes: { N: 4, C: 32, H: 57, W: 57, F: 64, R: 3, S: 3, stride: 2 },
    source: `# An integer that a subscript uses is a constant of the workload.
def convolve(float(N, C, H, W) X, float(F, C, R, S) Filter, int stride) -> (Y) {
    Y(n, f, h, w) +=! X(n, c, stride * h + r, stride * w + s) * Filter(f, c, r, s)
}`,
  },
  {
    title: "Log-sum-exp",
    sizes: { R: 512, C: 4096 },
    source: `# Subtracting the maximum keeps exp from overflowing.
def log_sum_exp(float(R, C) X) -> (Y) {
    Top(r) max=! X(r, c)
    Total(r) +=! exp(X(r, c) - Top(r))
    Y(r) = Top(r) + log(Total(r))
}`,
  },
  {
    title: "Shortest paths (min-plus)",
    sizes: { N: 384 },
    source: `# One squaring of a table of distances. It is tiled like any other product.
def relax(float(N, N) Distance) -> (Shorter) {
    Shorter(a, b) min=! Distance(a, via) + Distance(via, b)
}`,
  },
];
