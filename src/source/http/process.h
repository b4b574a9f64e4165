/* Running a command for its output. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* Runs `command` with the shell, in `folder`, with no descriptor or signal setting of ours, and blocks until
 * it has ended: on its own, or killed after a minute or once `stop` is set. Its stderr is dropped and the
 * sentence doesn't quote it, since either may hold a secret. */
int process_capture(const char *command, const char *folder, const atomic_bool *stop, struct buffer *output,
                    struct error *error);
