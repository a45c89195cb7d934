#include "kernels/gemm/weights.h"

#include "kernels/simd/arithmetic.h"

#include <float.h>

/* The rows of a panel that a block of k steps takes. */
static int64_t rows_for(const struct weights *weights, int64_t k) {
    const struct weight_format *format = weights->kernel.format;
    int64_t groups = format->group_rows ? divide_up(k, weights->group) : 0;
    return format->header_rows + groups * format->group_rows + divide_up(k, format->steps);
}

k_block k_block_at(const struct weights *weights, int64_t number) {
    int64_t parts = larger(divide_up(weights->channels, weights->block_channels), 1);
    k_block block = {block_of(number / parts, weights->block_taps, weights->taps),
                     block_of(number % parts, weights->block_channels, weights->channels)};
    /* Of the blocks with the same taps, only the last may be shorter. */
    int64_t whole = rows_for(weights, weights->block_taps * weights->block_channels);
    int64_t last = weights->channels - (parts - 1) * weights->block_channels;
    int64_t each = (parts - 1) * whole + rows_for(weights, weights->block_taps * last);
    block.rows.first = number / parts * each + number % parts * whole;
    block.rows.last =
        block.rows.first + rows_for(weights, length_of(block.taps) * length_of(block.channels));
    return block;
}

struct weights weights_layout(struct packing_args packing, int64_t taps, int64_t channels,
                              int64_t columns) {
    struct weights weights = {choose_kernel((gemm_operands)packing.operands), taps, channels,
                              columns, MAX_BLOCK_K};
    if (weights.kernel.format->group_rows)
        weights.group = packing.group;
    int64_t max_taps = clamp(MAX_BLOCK_K / larger(channels, 1), 1, MAX_BLOCK_TAPS);
    weights.block_taps = even_block_size(taps, max_taps);
    weights.block_channels = even_block_size(channels, MAX_BLOCK_K);
    if (weights.block_channels < channels && weights.kernel.format->group_rows)
        weights.block_channels = round_up(weights.block_channels, weights.group);
    weights.blocks = divide_up(taps, weights.block_taps) *
                     larger(divide_up(channels, weights.block_channels), 1);
    weights.rows = k_block_at(&weights, weights.blocks - 1).rows.last;
    return weights;
}

bool check_packing(struct packing_args packing, td_error *error) {
    return (packing.group >= 16 && packing.group <= MAX_BLOCK_K &&
            __builtin_popcountll((uint64_t)packing.group) == 1) ||
           td_fail(error, TD_INVALID_ARGUMENT, "group: expected a power of two from 16 to %d",
                   MAX_BLOCK_K);
}

bool check_scales(const struct weights *weights, const td_tensor *scales, int64_t columns,
                  td_error *error) {
    bool has_groups = weights->kernel.format->group_rows;
    if (!scales->dtype)
        return !has_groups || td_fail(error, TD_INVALID_ARGUMENT, "scales: blocks need them");
    if (!has_groups && weights->kernel.format != &int8_format)
        return td_fail(error, TD_INVALID_ARGUMENT, "scales: only bytes and blocks take them");
    td_tensor each = {.rank = 2, .shape = {divide_up(weights->channels, weights->group), columns}};
    bool is_grouped = scales->rank == 2 && has_groups && weights->taps == 1;
    return require_shape("scales", scales,
                         is_grouped ? &each : &(td_tensor){.rank = 1, .shape = {columns}}, error);
}

bool check_quantization(const struct weights *weights, const td_tensor *given, td_error *error) {
    if (given->dtype && weights->kernel.format != &int8_format)
        return td_fail(error, TD_INVALID_ARGUMENT, "quantization: only weights of bytes take one");
    return !given->dtype ||
           require_shape("quantization", given, &(td_tensor){.rank = 1, .shape = {2}}, error);
}

void clear_denormals(element *weights, int64_t count) {
    for (element *at = weights; at < weights + count; at += LANES)
        vec_store(at, vec_keep(~(mask)(vec_abs(vec_load(at)) < FLT_MIN), vec_load(at)));
}

void pack_weights(const struct weights *weights, element *to, const struct unpacked_weights *from,
                  int64_t item, element *scratch) {
    range columns = block_of(item / weights->blocks, NR, weights->columns);
    k_block block = k_block_at(weights, item % weights->blocks);
    int64_t width = round_up(length_of(columns), LANES), k = 0;
    for (int64_t tap = block.taps.first; tap < block.taps.last; tap++) {
        int64_t place = tap % from->window.height * from->window.width + tap / from->window.height;
        matrix whole = {from->data + place, weights->channels, weights->columns,
                        from->channel_stride, from->column_stride};
        matrix part = matrix_block(whole, block.channels, columns);
        pack_panel(scratch + k * width, width, &part);
        k += part.rows;
    }
    clear_denormals(scratch, k * width);
    element *scales = from->scales ? scratch + k * width : NULL;
    if (scales) {
        int64_t first = block.channels.first / weights->group * from->scales_stride + columns.first;
        pack_panel(scales, width,
                   &(matrix){from->scales + first, divide_up(k, weights->group), length_of(columns),
                             from->scales_stride, 1});
    }
    weights->kernel.format->pack(to + block_offset(weights, block, columns.first), scratch, scales,
                                 &(panel_block){k, width, weights->group});
}

void unpack_weights(const struct weights *weights, element *to, const element *packed,
                    int64_t column, int64_t tap, range channels) {
    int64_t parts = divide_up(weights->channels, weights->block_channels);
    while (length_of(channels) > 0) {
        k_block k = k_block_at(weights, tap / weights->block_taps * parts +
                                            channels.first / weights->block_channels);
        panel_block block = panel_block_at(weights, k, column);
        int64_t count = length_of(overlap_of(channels, k.channels));
        int64_t first =
            (tap - k.taps.first) * length_of(k.channels) + channels.first - k.channels.first;
        weights->kernel.format->unpack(to, packed + block_offset(weights, k, column), &block,
                                       (range){first, first + count});
        to += count * block.width;
        channels.first += count;
    }
}
