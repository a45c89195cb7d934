/* The soak's model, and the folder from which the daemon serves two copies of it.
 *
 * It looks up `tokens` of the shape [batch, length] in a table, multiplies them by a matrix, and
 * scales them by its version. All numbers are small integers, so results are exact, and show which
 * version gave them.
 *
 * The versions compute the product in three ways: in floats, in bytes, and in a loop. Each trip of
 * the loop finds the tokens that have one remainder modulo 2, so its shapes follow from them. */
#pragma once

#include "client/lib/tensord.h"

#include <sys/types.h>

enum { VOCABULARY = 64, WIDTH = 256 };

/* The first version of each kind. One with a loop takes no `max_batch`. */
enum { FIRST_FLOAT = 1, FIRST_QUANTIZED = 4, FIRST_LOOPING = 7, VERSIONS = 9 };

/* No trip finds this token, so the loop never ends. */
enum { ENDLESS_TOKEN = -1 };

/* The files from 1 to VERSIONS load. The others do not. */
enum { TRUNCATED_FILE = VERSIONS + 1, UNSUPPORTED_FILE, LAST_FILE = UNSUPPORTED_FILE };

#define WEIGHTS_LOCATION "weights.bin"
#define BATCHED_MODEL "batched"
#define LOOPING_MODEL "looping"

/* The bytes of each ONNX file, and of the external data that all have in common. */
extern td_tensor model_files[LAST_FILE + 1], model_weights;

/* Makes the files, and returns a new folder with no model in it. Call it before any fork. */
const char *models_prepare(void);
void models_clean_up(void);

/* These have the daemon read the folder again, after putting a version in it as BATCHED_MODEL or
 * LOOPING_MODEL, or after removing both. */
void serve_from_folder(pid_t daemon, int version);
void empty_the_folder(pid_t daemon);

/* The version that gives `y` for `tokens`. It counts the result by its kind, and fails the test
 * if there is none. */
int verify_and_count(const td_tensor *tokens, const td_tensor *y);
