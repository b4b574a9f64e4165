/* What the overlay's files share. */
#pragma once

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/overlay.h"

/* A system call that gives -errno. */
#define OVERLAY_CALL(name, ...)                                                                              \
	({                                                                                                   \
		long call_result = syscall(SYS_##name, __VA_ARGS__);                                         \
		call_result < 0 ? -errno : (int)call_result;                                                 \
	})

/* Apart from every node's inode number. */
#define OVERLAY_OWN_INODE (UINT64_C(1) << 62)

bool overlay_is_reserved(const char *name, size_t length);

/* These turn an entry's path into another, in place; an entry's length leaves room for that. */
const char *overlay_enter_marker(const struct overlay_entry *entry);
void overlay_leave_marker(const struct overlay_entry *entry);
const char *overlay_enter_child(const struct overlay_entry *folder, const char *reserved_name);
void overlay_leave_child(const struct overlay_entry *folder);
