"""The programs of programs.tc as plain loops. Numba compiles each with and without threads, and the faster counts."""

import numpy as np
from numba import prange

F = np.float32
FAR = F(1e30)  # fast math knows no infinity


def moving_average(x, a):
    y, a = np.empty_like(x), F(a)
    for b in prange(x.shape[0]):
        y[b, 0] = last = x[b, 0]
        for t in range(1, x.shape[1]):
            y[b, t] = last = a * x[b, t] + (F(1) - a) * last
    return y


def advantages(reward, value, gamma, decay):
    out, gamma, decay = np.empty_like(reward), F(gamma), F(decay)
    for b in prange(reward.shape[0]):
        later = later_value = F(0)
        for t in range(reward.shape[1] - 1, -1, -1):
            out[b, t] = later = reward[b, t] - value[b, t] + gamma * later_value + gamma * decay * later
            later_value = value[b, t]
    return out


def long_recurrence(a, x):
    y, last = np.empty_like(x), F(0)
    for t in range(len(x)):
        y[t] = last = x[t] + a[t] * last
    return y


def running_sum(x):
    y, last = np.empty_like(x), F(0)
    for t in range(len(x)):
        y[t] = last = last + x[t]
    return y


def selective_scan(u, dt, a, b, c):
    y = np.empty_like(u)
    for d in prange(u.shape[1]):
        state = np.zeros(a.shape[1], F)
        for t in range(u.shape[0]):
            total, step, push = F(0), dt[t, d], dt[t, d] * u[t, d]
            for n in range(a.shape[1]):
                state[n] = np.exp(step * a[d, n]) * state[n] + push * b[t, n]
                total += state[n] * c[t, n]
            y[t, d] = total
    return y


def gated_attention(query, key, gate, value):
    y = np.zeros(value.shape, F)
    for h in prange(query.shape[0]):
        state = np.zeros((query.shape[2], value.shape[2]), F)
        for t in range(query.shape[1]):
            for k in range(query.shape[2]):
                q, w, g = query[h, t, k], key[h, t, k], gate[h, t, k]
                for v in range(value.shape[2]):
                    state[k, v] = held = g * state[k, v] + w * value[h, t, v]
                    y[h, t, v] += q * held
    return y


def time_warping(x, y):
    row = np.full(len(y), FAR)
    for i in range(len(x)):
        left, corner = FAR, F(0) if i == 0 else FAR
        for j in range(len(y)):
            above = row[j]
            row[j] = left = abs(x[i] - y[j]) + min(left, min(above, corner))
            corner = above
    return np.array(row[-1], F)


def edit_distance(x, y):
    edits = np.empty(x.shape[0], np.int32)
    for b in prange(x.shape[0]):
        row = np.empty(y.shape[1], np.int32)
        for j in range(y.shape[1]):
            row[j] = j + 1
        for i in range(x.shape[1]):
            corner, left = i, i + 1
            for j in range(y.shape[1]):
                above = row[j]
                row[j] = left = min(left + 1, min(above + 1, corner + (x[b, i] != y[b, j])))
                corner = above
        edits[b] = row[-1]
    return edits


def heat_rod(x, steps):
    u, v = x.copy(), x.copy()
    for _ in range(steps):
        for i in prange(len(x) - 2):
            v[i + 1] = F(0.5) * u[i + 1] + F(0.25) * (u[i] + u[i + 2])
        u, v = v, u
    return u


def heat_plate(x, steps):
    u, v = x.copy(), x.copy()
    for _ in range(steps):
        for h in prange(x.shape[0] - 2):
            for w in range(x.shape[1] - 2):
                around = u[h, w + 1] + u[h + 2, w + 1] + u[h + 1, w] + u[h + 1, w + 2]
                v[h + 1, w + 1] = F(0.2) * (u[h + 1, w + 1] + around)
        u, v = v, u
    return u


def sparse_vector(start, column, value, x):
    y = np.empty(len(start) - 1, F)
    for r in prange(len(y)):
        total = F(0)
        for j in range(start[r], start[r + 1]):
            total += value[j] * x[column[j]]
        y[r] = total
    return y


def sparse_matrix(start, column, value, x):
    y = np.zeros((len(start) - 1, x.shape[1]), F)
    for r in prange(len(y)):
        for j in range(start[r], start[r + 1]):
            factor, row = value[j], x[column[j]]
            for d in range(x.shape[1]):
                y[r, d] += factor * row[d]
    return y


def segment_sum(start, x):
    y = np.zeros((len(start) - 1, x.shape[1]), F)
    for r in prange(len(y)):
        for j in range(start[r], start[r + 1]):
            for d in range(x.shape[1]):
                y[r, d] += x[j, d]
    return y


def returns(reward, done, gamma):
    out, gamma = np.empty_like(reward), F(gamma)
    out[-1] = reward[-1]
    for t in range(len(reward) - 2, -1, -1):
        own, later, now, ended = out[t], out[t + 1], reward[t], done[t]
        for b in range(len(own)):
            own[b] = now[b] + gamma * later[b] * F(not ended[b])
    return out


def running_peak(x):
    y, last = np.empty_like(x), x[0]
    for t in range(len(x)):
        y[t] = last = max(last, x[t])
    return y


def resonator(x, a, b):
    y, a, b = np.empty_like(x), F(a), F(b)
    y[0], y[1] = before, last = x[0], x[1]
    for t in range(2, len(x)):
        before, last = last, x[t] + b * before + a * last
        y[t] = last
    return y


def resonators(x, a, b):
    y, a, b = np.empty_like(x), F(a), F(b)
    for c in prange(x.shape[0]):
        y[c, 0], y[c, 1] = before, last = x[c, 0], x[c, 1]
        for t in range(2, x.shape[1]):
            before, last = last, x[c, t] + b * before + a * last
            y[c, t] = last
    return y


def gated_cell(x, u, w):
    h = np.zeros(x.shape[1:], F)
    for b in prange(x.shape[1]):
        gate, fresh = np.empty(len(u), F), np.empty(len(u), F)
        for t in range(len(x)):
            gate[:], fresh[:] = x[t, b], -x[t, b]
            for k in range(len(u)):
                held = h[b, k]
                for d in range(len(u)):
                    gate[d] += held * u[k, d]
                    fresh[d] += held * w[k, d]
            for d in range(len(u)):
                h[b, d] += (np.tanh(fresh[d]) - h[b, d]) / (F(1) + np.exp(-gate[d]))
    return h


def jagged_attention(start, query, key, value):
    y, score = np.zeros_like(query), np.empty(len(key), F)
    for r in prange(len(y)):
        top, total = -FAR, F(0)
        for j in range(start[r], start[r + 1]):
            dot, own, other = F(0), query[r], key[j]
            for d in range(len(own)):
                dot += own[d] * other[d]
            score[j], top = dot, max(top, dot)
        for j in range(start[r], start[r + 1]):
            score[j] = np.exp(score[j] - top)
            total += score[j]
        for j in range(start[r], start[r + 1]):
            weight, out, row = score[j] / total, y[r], value[j]
            for d in range(len(out)):
                out[d] += weight * row[d]
    return y


def segment_softmax(start, x):
    y = np.empty_like(x)
    for r in prange(len(start) - 1):
        row, out, top, total = x[start[r] : start[r + 1]], y[start[r] : start[r + 1]], -FAR, F(0)
        for j in range(len(row)):
            top = max(top, row[j])
        for j in range(len(row)):
            out[j] = np.exp(row[j] - top)
            total += out[j]
        for j in range(len(row)):
            out[j] /= total
    return y
