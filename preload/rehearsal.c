#include "preload/rehearsal.h"

#include "preload/descriptor.h"
#include "preload/mapping.h"
#include "preload/region.h"

#define EXPORT __attribute__((visibility("default")))

static rehearsal_opener *open_instead; /* set while the process has one thread */

EXPORT void mdsfs_preload_rehearse(rehearsal_opener *opener)
{
	open_instead = opener;
}

EXPORT void mdsfs_preload_list_mappings(rehearsal_visitor *visit)
{
	char path[PATH_MAX];

	for (const struct region *next; (next = region_next(NULL));) {
		struct region region = *next;
		size_t length = (size_t)(region.end - region.start);

		/* Mapping over it takes it out of the table. */
		if (mapping_map(NULL, 0, region.start, length, PROT_NONE,
		                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
			return;
		if (view_path(region.view, region.node, path) >= 0)
			visit(region.start, length, path, region.offset);
	}
}

bool rehearsal_is_on(void)
{
	return open_instead;
}

OWN_FRAME int rehearsal_open(const struct view *view, uint32_t node, int flags)
{
	char path[PATH_MAX];

	if (!open_instead || view_path(view, node, path) < 0)
		return REHEARSAL_CARRY_ON;
	return descriptor_note_foreign(open_instead(path, flags));
}
