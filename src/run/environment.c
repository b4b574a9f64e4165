#include "run/environment.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "abi/environment.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/mem.h"

static const char *get_slot(const char *prefix, unsigned slot)
{
	AUTO_FREE char *name = mem_printf("%s%u", prefix, slot);

	return getenv(name);
}

static void set_or_unset(const char *name, const char *value)
{
	if (value)
		setenv(name, value, 1);
	else
		unsetenv(name);
}

static void set_slot(const char *prefix, unsigned slot, const char *value)
{
	AUTO_FREE char *name = mem_printf("%s%u", prefix, slot);

	set_or_unset(name, value);
}

static bool is_below(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return strncmp(path, folder, length) == 0 && path[length] == '/';
}

int environment_check_mount(const char *point, bool fuse, struct error *error)
{
	const char *other;

	if (strcmp(point, "/") == 0)
		return error_set(error, -EINVAL, "DIR can't be /; name a folder of its own for the dataset");
	for (unsigned slot = 0; (other = get_slot(PRELOAD_MOUNT, slot)); slot++) {
		if (strcmp(other, point) == 0)
			return 0;
		if ((is_below(point, other) && get_slot(PRELOAD_SKELETON, slot)) ||
		    (is_below(other, point) && !fuse))
			return error_set(error, -EINVAL,
			                 "with no FUSE, one dataset can't be inside another, as with %s and "
			                 "%s; put them side by side",
			                 point, other);
		if (slot + 1 >= PRELOAD_MAX_MOUNTS)
			return error_set(
			    error, -EMFILE,
			    "a command can have at most %d datasets; serve a folder that holds several",
			    PRELOAD_MAX_MOUNTS);
	}
	return 0;
}

/* The slot of the mount at `point`, or else the first free one. */
static unsigned find_slot(const char *point)
{
	unsigned slot = 0;

	for (const char *other; (other = get_slot(PRELOAD_MOUNT, slot)) && strcmp(other, point) != 0;)
		slot++;
	return slot;
}

bool environment_drop_mount(const char *point)
{
	static const char *const prefixes[] = {PRELOAD_MOUNT, PRELOAD_ALIAS, PRELOAD_SOCKET,
	                                       PRELOAD_SKELETON};
	unsigned slot = find_slot(point);
	bool found = get_slot(PRELOAD_MOUNT, slot);

	for (; get_slot(PRELOAD_MOUNT, slot); slot++)
		for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
			set_slot(prefixes[i], slot, get_slot(prefixes[i], slot + 1));
	return found;
}

/* How the command is likely to spell DIR, links and all; or NULL. */
static char *spelling(const char *typed)
{
	const char *base = typed[0] == '/' ? "" : getenv("PWD");
	struct stat named, current;
	struct buffer out = {0};

	/* Only shells keep PWD up to date. */
	if (typed[0] != '/' &&
	    (!base || base[0] != '/' || stat(base, &named) < 0 || stat(".", &current) < 0 ||
	     named.st_ino != current.st_ino || named.st_dev != current.st_dev))
		return NULL;
	AUTO_FREE char *whole = mem_printf("%s/%s", base, typed);
	char *rest = NULL;
	for (char *part = strtok_r(whole, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
		if (strcmp(part, ".") != 0)
			buffer_printf(&out, "/%s", part);
	return out.data;
}

/* A path in the mount's private folder, which the daemon removes when it ends. */
static char *private_path(const struct client *client, const char *name)
{
	const char *slash = strrchr(client->socket_path, '/');

	return mem_printf("%.*s/%s", (int)(slash - client->socket_path), client->socket_path, name);
}

/* The library knows a stand-in by the path that the kernel reports, which has no links. */
static char *skeleton_path(const struct client *client)
{
	AUTO_FREE char *folder = private_path(client, ".");
	AUTO_FREE char *real = realpath(folder, NULL);

	return mem_printf("%s/tree", real ? real : folder);
}

int environment_add_mount(const struct client *client, const char *point, const char *typed,
                          struct error *error)
{
	int status = environment_check_mount(point, client->shared->fuse, error);
	unsigned slot = find_slot(point);

	if (status < 0)
		return status;
	AUTO_FREE char *alias = typed ? spelling(typed) : NULL;
	AUTO_FREE char *skeleton = client->shared->fuse ? NULL : skeleton_path(client);
	set_slot(PRELOAD_MOUNT, slot, point);
	set_slot(PRELOAD_SOCKET, slot, client->socket_path);
	set_slot(PRELOAD_SKELETON, slot, skeleton);
	set_slot(PRELOAD_ALIAS, slot, alias && strcmp(alias, point) != 0 ? alias : NULL);
	return 0;
}

/* A variable's colon-separated entries but for `unwanted`, or NULL if none is left. */
static char *list_without(const char *name, const char *unwanted)
{
	const char *value = getenv(name);
	AUTO_FREE char *copy = value && *value ? mem_string(value) : NULL;
	struct buffer out = {0};

	for (char *rest = copy, *entry; (entry = strsep(&rest, ":"));) {
		if (strcmp(entry, unwanted) != 0)
			buffer_printf(&out, "%s%s", out.data ? ":" : "", entry);
	}
	return out.data;
}

int environment_add_preload(const struct layout *layout, const struct client *client, struct error *error)
{
	const char *library = layout->preload_library;
	AUTO_FREE char *link = NULL;

	/* LD_PRELOAD has no way to quote these. */
	if (strpbrk(library, " :")) {
		link = private_path(client, strrchr(library, '/') + 1);
		if (strpbrk(link, " :") || (symlink(library, link) < 0 && errno != EEXIST))
			return error_set(
			    error, -EINVAL,
			    "LD_PRELOAD can't name %s; move mdsfs to a path with no space or colon", library);
		library = link;
	}
	/* Ours goes last: the user's libraries see each call first, as they did, and ASan insists on leading.
	 */
	AUTO_FREE char *others = list_without("LD_PRELOAD", library);
	AUTO_FREE char *list = others ? mem_printf("%s:%s", others, library) : mem_string(library);
	setenv("LD_PRELOAD", list, 1);
	return 0;
}

void environment_set_hook(const struct layout *layout, bool wanted, bool quiet)
{
	const char *startup = layout->python_startup, *old = getenv("PYTHONPATH");
	AUTO_FREE char *others = list_without("PYTHONPATH", startup);

	setenv("MDSFS_LIBRARY", layout->sampler_library, 1);
	if (quiet)
		setenv("MDSFS_QUIET", "1", 1);
	if (wanted && (access(startup, R_OK) < 0 || strchr(startup, ':'))) {
		log_line("going on without the Python hook: %s is missing, or has a colon in it; install "
		         "mdsfs again",
		         startup);
		wanted = false;
	}
	if (wanted) {
		AUTO_FREE char *list = others ? mem_printf("%s:%s", startup, others) : mem_string(startup);

		setenv("PYTHONPATH", list, 1);
	} else if (old && *old) {
		set_or_unset("PYTHONPATH", others);
	}
}
