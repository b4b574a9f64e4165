/* Going through /proc for who uses a file, where no lock can say. */
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "overlay/internal.h"

struct opening {
	const struct overlay_entry *entry;
	bool writes;
};

/* FUSE's devices have the major number 0. A copy may have its source's number there, and goes by its name. */
static int is_in_the_way(void *context, const struct proc_mapping *mapping)
{
	const struct opening *opening = context;
	const struct overlay_entry *entry = opening->entry;

	return !major(mapping->device) && (opening->writes || strncmp(mapping->access + 1, "w-s", 3) == 0) &&
	       (mapping->inode == (entry->real.st_ino | OVERLAY_OWN_INODE) ||
	        (entry->covered != INDEX_NONE && mapping->inode != entry->real.st_ino &&
	         strcmp(basename(mapping->path), basename(entry->path)) == 0));
}

static int look_at_process(void *opening, int folder UNUSED, const struct proc_name *record)
{
	return record->name[0] <= '9' ? proc_each_mapping(record->name, is_in_the_way, opening) : 0;
}

int overlay_check_unmapped(const struct overlay_entry *entry, int lock, bool writes)
{
	if (!overlay_is_byte_locked(lock, changes_paged_byte(entry->real.st_ino, !writes)) ||
	    proc_each_name(AT_FDCWD, "/proc", look_at_process, &(struct opening){entry, writes}) <= 0)
		return 0;
	return overlay_refuse(entry->overlay.state, CHANGES_MAPPING, overlay_relative(entry));
}

struct source_file {
	uint32_t node;
	char key[INDEX_KEY_PATH_SIZE];
};

/* A cache file is named by its key. The name of a memfd or a stand-in ends with a colon and the node. */
static bool is_form_of(const struct source_file *file, const char *path)
{
	const char *name = strstr(path, "mdsfs"), *colon = name ? strrchr(name, ':') : NULL;

	return strstr(path, file->key) || (colon && strtoul(colon + 1, NULL, 10) == file->node);
}

static int is_mapped(void *file, const struct proc_mapping *mapping)
{
	return is_form_of(file, mapping->path);
}

static int is_open(void *file, int folder, const struct proc_name *record)
{
	char path[PATH_MAX] = "";

	syscall(SYS_readlinkat, folder, record->name, path, sizeof(path) - 1);
	return is_form_of(file, path);
}

static int is_mdsfs(void *context UNUSED, char *name)
{
	return strcmp(name, "mdsfs") == 0;
}

static int is_user(void *file, int folder, const struct proc_name *record)
{
	char descriptors[NAME_MAX + sizeof("/fd")];
	long process = strtol(record->name, NULL, 10);

	stpcpy(stpcpy(descriptors, record->name), "/fd");
	return process && process != getpid() && !proc_each_line(record->name, "comm", is_mdsfs, NULL) &&
	       (proc_each_name(folder, descriptors, is_open, file) > 0 ||
	        proc_each_mapping(record->name, is_mapped, file));
}

bool overlay_is_used_by_another(const struct index *index, uint32_t node)
{
	struct source_file file = {.node = node};

	index_key_path(index_key(index, node), file.key);
	return proc_each_name(AT_FDCWD, "/proc", is_user, &file) > 0;
}
