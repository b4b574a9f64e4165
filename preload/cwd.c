#include "preload/cwd.h"

#include "preload/skeleton.h"

/* A sequence lock for which nobody waits. `kind` and `path` are good while `known` equals `serial`, and are
 * written only while it doesn't, by the thread that set `writing`. It sets that to hook_forks, so that a
 * fork's child doesn't find it held. */
static struct {
	_Atomic uint64_t serial, known;
	_Atomic unsigned writing;
	atomic_bool distrusted;
	_Atomic enum cwd_kind kind;
	size_t length;
	char path[PATH_MAX];
} cwd = {.serial = 1};

static enum cwd_kind ask_kernel(char path[PATH_MAX])
{
	KEEP_ERRNO;

	if (syscall(SYS_getcwd, path, PATH_MAX) < 0 || path[0] != '/')
		return CWD_LOST;
	if (skeleton_strip(path))
		return CWD_STAND_IN;
	return mount_holding(path) ? CWD_MOUNTED : CWD_PLAIN;
}

/* Once a mount has changes, another process may rename its folders. */
static bool may_move(enum cwd_kind kind, const char *path)
{
	struct mount *mount = kind == CWD_PLAIN ? NULL : mount_holding(path);
	const struct view *view = mount ? mount_view(mount) : NULL;

	return view && view_changes(view)->present;
}

static void remember(uint64_t serial, enum cwd_kind kind, const char *path)
{
	if (kind == CWD_LOST || cwd.known == serial || cwd.distrusted || !hook_owns_memory() ||
	    atomic_exchange(&cwd.writing, hook_forks) == hook_forks)
		return;
	if (cwd.serial == serial && cwd.known != serial) {
		cwd.kind = kind;
		cwd.length = strlen(path);
		memcpy(cwd.path, path, cwd.length + 1);
		cwd.known = serial;
	}
	cwd.writing = 0;
}

enum cwd_kind cwd_get(char path[PATH_MAX])
{
	uint64_t serial = cwd.serial;
	enum cwd_kind kind;

	if (cwd.known == serial) {
		kind = cwd.kind;
		memcpy(path, cwd.path, cwd.length + 1);
		atomic_thread_fence(memory_order_acquire);
		if (cwd.serial == serial && !may_move(kind, path))
			return kind;
	}
	kind = ask_kernel(path);
	remember(serial, kind, path);
	return kind;
}

bool cwd_is_plain(void)
{
	return cwd.known == cwd.serial && cwd.kind == CWD_PLAIN;
}

uint64_t cwd_serial(void)
{
	return cwd.distrusted ? 0 : cwd.serial;
}

void cwd_forget(void)
{
	cwd.serial++;
}

void cwd_distrust(void)
{
	cwd.distrusted = true;
	cwd_forget();
}
