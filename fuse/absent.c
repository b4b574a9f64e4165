/* In place of mount.c, in a build without libfuse. */
#include <errno.h>

#include "fuse/front.h"

int front_check(const char *mount_point UNUSED, struct error *error)
{
	return error_set(error, -ENOSYS, "this mdsfs was built without FUSE");
}

int front_mount(const char *mount_point, const char *source_name UNUSED, bool allow_other UNUSED,
                bool writable UNUSED, const struct front_journal *journal UNUSED, struct error *error)
{
	return front_check(mount_point, error);
}
