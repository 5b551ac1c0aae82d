// The inner solver of the CuPy baseline: second-order SMO on one working set.
//
// One block, with a thread for each variable and whole warps only. Each step takes three block reductions.

constexpr int WARP_SIZE = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float NO_CANDIDATE = -3.0e38f;
constexpr float MIN_CURVATURE = 1e-12f;
constexpr float GAP_REDUCTION = 0.1f;
constexpr int MAX_STEPS = 10000;

struct Candidate {
    float value;
    int index;
};

__device__ Candidate find_warp_maximum(Candidate best) {
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        const float value = __shfl_xor_sync(ALL_LANES, best.value, distance);
        const int index = __shfl_xor_sync(ALL_LANES, best.index, distance);
        if (value > best.value || (value == best.value && index < best.index)) best = Candidate{value, index};
    }
    return best;
}

// Every thread gets the result. `warp_maxima` must not be passed again until after another barrier.
__device__ Candidate find_block_maximum(float value, Candidate* warp_maxima) {
    const int thread = threadIdx.x;
    const int lane = thread % WARP_SIZE;
    const int warp_count = blockDim.x / WARP_SIZE;
    const Candidate best = find_warp_maximum(Candidate{value, thread});
    if (lane == 0) warp_maxima[thread / WARP_SIZE] = best;
    __syncthreads();
    return find_warp_maximum(warp_maxima[lane < warp_count ? lane : 0]);
}

// `kernel` is size by size, and the other arrays have `size` entries. Only `beta` is written.
extern "C" __global__ void __launch_bounds__(1024)
baseline_smo(const float* kernel, const double* gradients, const double* lower, const double* upper,
             double* beta, int size, float tolerance) {
    __shared__ Candidate low_set_maxima[WARP_SIZE], up_set_maxima[WARP_SIZE], gain_maxima[WARP_SIZE];
    __shared__ double step_limits[2];

    // A padding thread holds a variable whose bounds are both 0.
    const int thread = threadIdx.x;
    const int variable = thread < size ? thread : 0;
    const double lower_bound = thread < size ? lower[thread] : 0.0;
    const double upper_bound = thread < size ? upper[thread] : 0.0;
    const float diagonal = kernel[variable * size + variable];
    double value = thread < size ? beta[thread] : 0.0;
    double gradient = gradients[variable];
    float inner_tolerance = tolerance;

    for (int step = 0; step < MAX_STEPS; ++step) {
        const float slope = (float)gradient;
        const bool is_in_up_set = value < upper_bound;
        const Candidate low = find_block_maximum(value > lower_bound ? slope : NO_CANDIDATE, low_set_maxima);
        const Candidate up_extremum = find_block_maximum(is_in_up_set ? -slope : NO_CANDIDATE, up_set_maxima);
        const float gap = low.value + up_extremum.value;
        if (step == 0) inner_tolerance = fmaxf(tolerance, GAP_REDUCTION * gap);
        if (!(gap >= inner_tolerance)) break;

        const float* low_row = kernel + low.index * size;
        const float low_entry = low_row[variable];
        const float descent = low.value - slope;
        const float curvature = fmaxf(low_row[low.index] + diagonal - 2 * low_entry, MIN_CURVATURE);
        const float gain = is_in_up_set && descent > 0 ? descent * descent / curvature : NO_CANDIDATE;
        const Candidate up = find_block_maximum(gain, gain_maxima);
        const float up_entry = kernel[up.index * size + variable];

        if (thread == low.index) step_limits[0] = value - lower_bound;
        if (thread == up.index) step_limits[1] = fmin(upper_bound - value, (double)(descent / curvature));
        __syncthreads();
        const double step_length = fmin(step_limits[0], step_limits[1]);

        // A variable that reaches its bound is set to it exactly.
        if (thread == low.index)
            value = step_length < value - lower_bound ? value - step_length : lower_bound;
        if (thread == up.index)
            value = step_length < upper_bound - value ? value + step_length : upper_bound;
        gradient += step_length * (double)(up_entry - low_entry);
    }
    if (thread < size) beta[thread] = value;
}
