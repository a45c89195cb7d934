/* The soak's model, and the folder from which the daemon serves one copy of it.
 *
 * It looks up `tokens` of the shape [batch, length] in a table, multiplies them by a matrix, and
 * scales them by its version. All numbers are small integers, so results are exact, and show which
 * version gave them. */
#pragma once

#include "client/lib/tensord.h"

#include <sys/types.h>

enum { VOCABULARY = 64, WIDTH = 256, VERSIONS = 8 };

/* The files from 1 to VERSIONS load. The others do not. */
enum { TRUNCATED_FILE = VERSIONS + 1, UNSUPPORTED_FILE, LAST_FILE = UNSUPPORTED_FILE };

#define WEIGHTS_LOCATION "weights.bin"
#define FOLDER_MODEL "served"

/* The bytes of each ONNX file, and of the external data that all have in common. */
extern td_tensor model_files[LAST_FILE + 1], model_weights;

/* Makes the files, and returns a new folder with no model in it. Call it before any fork. */
const char *models_prepare(void);
void models_clean_up(void);

/* Puts that file in the folder, or none for 0, and has the daemon read the folder again. */
void serve_from_folder(pid_t daemon, int file);

/* The version that gives `y` for `tokens`. It fails the test if there is none. */
int version_of(const td_tensor *tokens, const td_tensor *y);
