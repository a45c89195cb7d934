/* Sends NV12 video through a letterbox and a model, with one request for each frame:
 *
 *     ffmpeg -i film.mp4 -f rawvideo -pix_fmt nv12 - | example_frames model.onnx 1920 1080
 *
 * The frames lie in a memfd of this program's own, as a decoder's would, and the daemon reads them
 * there. One poll loop serves standard input and the daemon, so reading overlaps inference. The
 * model takes RGB from 0 to 1 as float32 [1, 3, H, W], and its first output is float32. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tensord.h>
#include <unistd.h>

#define MODEL "example_frames"

enum { BUFFERS = 4, MAX_SIDE = 16384, USUAL_SIDE = 640, BORDER_GREY = 114 };

/* A frame buffer, with the buffer for its result. */
struct frame_buffer {
    uint8_t *frame;
    td_tensor scores;
    td_pipeline *pipeline;
    long number; /* of the frame in it */
    bool in_flight;
};

struct video {
    int64_t width, height;
    size_t frame_bytes;
    struct frame_buffer buffers[BUFFERS];
    long frames_read, frames_done;
    size_t bytes_read; /* of the next frame */
    bool ended;
};

static td_client *client;
static td_error error;

static void require(bool ok, const char *message) {
    if (!ok) {
        fprintf(stderr, "example_frames: %s\n", message);
        exit(1);
    }
}

static uint8_t *map_frames(size_t size) {
    int memfd = memfd_create("frames", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool made = memfd >= 0 && ftruncate(memfd, (off_t)size) == 0 &&
                fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
    void *frames =
        made ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0) : MAP_FAILED;
    require(frames != MAP_FAILED, strerror(errno));
    require(td_attach(client, memfd, frames, size, &error), error.message);
    close(memfd);
    return frames;
}

/* `input` is from the model's description. An axis without a fixed length has the integer 0. */
static td_pipeline *make_pipeline(const struct video *video, uint8_t *frame,
                                  const td_value *input) {
    const td_value *shape = td_member(input, "shape");
    require(shape->count == 4, "the model's input is not [1, 3, H, W]");
    int64_t height = shape->items[2].integer ?: USUAL_SIDE,
            width = shape->items[3].integer ?: USUAL_SIDE;
    double scale =
        fmin((double)height / (double)video->height, (double)width / (double)video->width);
    int64_t rows = llround(fmax((double)video->height * scale, 1)), top = (height - rows) / 2;
    int64_t columns = llround(fmax((double)video->width * scale, 1)), left = (width - columns) / 2;

    /* After the Y plane, U and V alternate. Each is a view with a stride of 2. */
    uint8_t *chroma = frame + video->height * video->width;
    td_tensor y = {TD_UINT8, 2, {video->height, video->width}, frame};
    td_tensor u = {TD_UINT8, 2, {(video->height + 1) / 2, (video->width + 1) / 2}, chroma}, v = u;
    v.data = chroma + 1;
    int64_t strides[] = {2 * u.shape[1], 2};

    td_pipeline *steps = td_pipeline_new();
    const char *x = td_add_step(steps, "yuv_to_rgb",
                                TD_ARGS(td_tensor_arg("y", &y), td_strided_arg("u", &u, strides),
                                        td_strided_arg("v", &v, strides)));
    x = td_add_step(steps, "resize",
                    TD_ARGS(td_named_arg("x", x), TD_INTS_ARG("size", rows, columns),
                            td_text_arg("mode", "bilinear")));
    x = td_add_step(
        steps, "pad",
        TD_ARGS(td_named_arg("x", x), td_int_arg("value", BORDER_GREY),
                TD_INTS_ARG("pads", top, height - rows - top, left, width - columns - left)));
    x = td_add_step(steps, "normalize", TD_ARGS(td_named_arg("x", x), td_int_arg("std", 255)));
    x = td_add_step(steps, "reshape",
                    TD_ARGS(td_named_arg("x", x), TD_INTS_ARG("shape", 1, 3, height, width)));
    td_add_step(steps, "infer",
                TD_ARGS(td_text_arg("model", MODEL),
                        TD_INPUTS(td_named_arg(td_member(input, "name")->text, x))));
    return steps;
}

static void set_up(struct video *video, const char *model_path) {
    td_reply *model = td_load(client, MODEL, model_path, NULL, &error);
    require(model, error.message);
    const td_value *inputs = td_member(&model->value, "inputs");
    require(inputs->count == 1, "the model must have one input");
    uint8_t *frames = map_frames(BUFFERS * video->frame_bytes);
    for (size_t i = 0; i < BUFFERS; i++) {
        struct frame_buffer *buffer = &video->buffers[i];
        buffer->frame = frames + i * video->frame_bytes;
        buffer->pipeline = make_pipeline(video, buffer->frame, inputs->items);
        /* A dry run gives the result's shape, for which td_alloc then makes shared memory. */
        require(td_call(client, "run", TD_ARGS(td_steps(buffer->pipeline), td_dry_run()),
                        &buffer->scores, &error) &&
                    td_alloc(client, &buffer->scores, &error),
                error.message);
        require(buffer->scores.dtype == TD_FLOAT32, "the model's first output is not float32");
    }
    td_release(client, model);
}

static void read_frame(struct video *video, struct frame_buffer *buffer) {
    ssize_t size = read(STDIN_FILENO, buffer->frame + video->bytes_read,
                        video->frame_bytes - video->bytes_read);
    require(size >= 0, strerror(errno));
    video->ended = size == 0;
    video->bytes_read += (size_t)size;
    if (video->bytes_read < video->frame_bytes)
        return;
    video->bytes_read = 0;
    buffer->number = video->frames_read++;
    buffer->in_flight = true;
    require(td_send(client, "run", TD_ARGS(td_steps(buffer->pipeline), td_into(&buffer->scores)),
                    buffer, &error),
            error.message);
}

static void finish_frame(struct video *video, td_reply *reply) {
    require(reply->error.code == TD_OK, reply->error.message);
    struct frame_buffer *buffer = reply->context;
    const float *scores = buffer->scores.data;
    int64_t best = 0;
    for (int64_t i = 1; i < td_tensor_count(&buffer->scores); i++)
        best = scores[i] > scores[best] ? i : best;
    printf("frame %ld: element %ld is the largest, %.2f\n", buffer->number, (long)best,
           scores[best]);
    buffer->in_flight = false;
    video->frames_done++;
    td_release(client, reply);
}

static void run_loop(struct video *video) {
    while (!video->ended || video->frames_done < video->frames_read) {
        struct frame_buffer *next = &video->buffers[video->frames_read % BUFFERS];
        td_watch watch = td_watch_of(client);
        struct pollfd targets[] = {
            {watch.descriptor, watch.events, 0},
            {video->ended || next->in_flight ? -1 : STDIN_FILENO, POLLIN, 0}};
        int ready = poll(targets, 2, watch.timeout_ms);
        require(ready >= 0, strerror(errno));
        if (targets[1].revents)
            read_frame(video, next);
        td_progress(client, (short)(targets[0].revents | POLLOUT));
        for (td_reply *reply; (reply = td_take(client));)
            finish_frame(video, reply);
    }
    require(video->bytes_read == 0,
            "the video ends within a frame; are the width and the height right?");
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: example_frames MODEL.onnx WIDTH HEIGHT < NV12");
    struct video video = {strtoll(argv[2], NULL, 10), strtoll(argv[3], NULL, 10)};
    require(video.width > 0 && video.width <= MAX_SIDE && video.height > 0 &&
                video.height <= MAX_SIDE,
            "the width and the height are 1 to 16384");
    video.frame_bytes = (size_t)(video.width * video.height +
                                 2 * ((video.width + 1) / 2) * ((video.height + 1) / 2));
    client = td_connect(NULL, &error);
    require(client, error.message);
    set_up(&video, argv[1]);
    run_loop(&video);
    require(td_call(client, "unload", TD_ARGS(td_text_arg("name", MODEL)), NULL, &error),
            error.message);
    for (size_t i = 0; i < BUFFERS; i++)
        td_pipeline_free(video.buffers[i].pipeline);
    td_close(client);
}
