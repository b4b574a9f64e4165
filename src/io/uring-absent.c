/* The io_uring driver of a build without liburing. */
#include <errno.h>

#include "io/driver.h"

static int absent_open(struct loop *loop UNUSED, int event_fd UNUSED, struct driver **driver UNUSED)
{
	return -ENOPKG;
}

const struct driver_type uring_driver = {.name = "io_uring", .open = absent_open};
