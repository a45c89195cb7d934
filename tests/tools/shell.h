/* Runs this build's programs as a user does: from a shell, in a scratch folder. */
#pragma once

#include "proto/tensor.h"
#include "tests/daemon.h"

/* cmocka fixtures. The second pair also runs a daemon, which $TENSORD_ADDRESS names. */
int enter_scratch(void **state);
int leave_scratch(void **state);
int enter_scratch_with_daemon(void **state);
int leave_scratch_with_daemon(void **state);

typedef struct {
    char out[1 << 15], err[1 << 13];
} printed;

/* Fails the test unless the command exits with `status`. What it returns lasts until the next. */
const printed *shell(int status, const char *format, ...) TD_PRINTF(2);

/* With a terminal as standard error. */
const printed *shell_on_terminal(int status, const char *command);

void write_npy(const char *path, const td_tensor *tensor);

/* Reads a dense tensor as the tools do. The caller frees its data. */
bool load_tensor(const char *source, td_tensor *tensor, td_error *error);

/* That the .npy file or picture holds exactly this tensor. */
void assert_file_holds(const char *path, const td_tensor *wanted);
