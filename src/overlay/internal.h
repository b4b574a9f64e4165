/* What the overlay's files share. */
#pragma once

#include <alloca.h>
#include <string.h>

#include "abi/walk.h"
#include "overlay/sharing.h"

/* Paths that last until the caller returns: of a path's folder, of a reserved name in a folder, and of the
 * link that a reserved folder has for an entry. They take no more stack than they need, for threads that have
 * little. */
#define OVERLAY_FOLDER_OF(path) strndupa(path, (size_t)(strrchr(path, '/') - (path)))
#define OVERLAY_INSIDE(folder, name)                                                                         \
	overlay_insert(alloca((folder)->length + 32), (folder)->path, (folder)->length, name)
#define OVERLAY_ASIDE(entry, name)                                                                           \
	overlay_insert(alloca((entry)->length + 32), (entry)->path,                                          \
	               (size_t)(strrchr((entry)->path, '/') - (entry)->path), name)

static inline char *overlay_insert(char *out, const char *path, size_t at, const char *name)
{
	stpcpy(stpcpy(stpcpy(mempcpy(out, path, at), "/"), name), path + at);
	return out;
}

/* 0, OVERLAY_PINNED or OVERLAY_LOCKED. */
int overlay_check_pins(struct overlay overlay, uint32_t node, const struct overlay_guard *guard);
/* Whether any process but this one, and mdsfs's own, has a source's file open or mapped. */
bool overlay_is_used_by_another(const struct index *index, uint32_t node);
/* False if there is no such link. */
bool overlay_read_marker(const char *path, char text[OVERLAY_MARKER_SIZE]);
