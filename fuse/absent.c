/* In place of the FUSE front end, in a build without it. */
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

struct front *front_start(const struct front_config *config UNUSED)
{
	return NULL;
}

void front_stop(struct front *front UNUSED)
{
}

void front_pause(struct front *front UNUSED, bool paused UNUSED)
{
}

void front_forget(struct front *front UNUSED, int index_fd UNUSED, void (*done)(void *context), void *context)
{
	done(context);
}

void front_forget_attributes(struct front *front UNUSED, const struct index *index UNUSED)
{
}
