#include "preload/rehearsal.h"

#include "preload/descriptor.h"
#include "preload/hook.h"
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

	for (struct region *region = region_next(NULL); region; region = region_next(region))
		if (view_path(region->view, region->node, path) >= 0)
			visit(region->start, (size_t)(region->end - region->start), path, region->offset);
}

bool rehearsal_is_on(void)
{
	return open_instead;
}

OWN_FRAME static int ask_opener(const struct view *view, uint32_t node, int flags)
{
	char path[PATH_MAX];
	int fd = view_path(view, node, path) < 0 ? REHEARSAL_CARRY_ON : open_instead(path, flags);

	return fd < 0 ? fd : descriptor_note_foreign(fd);
}

int rehearsal_open(const struct view *view, uint32_t node, int flags)
{
	return open_instead ? ask_opener(view, node, flags) : REHEARSAL_CARRY_ON;
}
