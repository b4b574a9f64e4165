/* The answers to the kernel's requests on a writable mount. For the loop's thread. */
#pragma once

#include "fuse/operations.h"

struct writable *writable_new(struct front *front);
/* In place of answer(). */
int writable_answer(struct call *call);
/* No task may be left. */
void writable_free(struct writable *writable);
