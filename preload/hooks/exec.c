/* Starting programs with no FUSE: those in a mount, which the kernel can't find, and those that are named
 * from inside one, as in `cd DIR; ../train.sh`. All of this may run in the child of a vfork. */
#include <spawn.h>
#include <stdlib.h>
#include <sys/sendfile.h>

#include "preload/fetch.h"
#include "preload/hooks/hooks.h"

#define FIRST_LINE_SIZE 256 /* as in the kernel */

/* One of libc's calls: `exec`, or else `spawn` with the fields that follow it. */
struct launch {
	char *const *environment;
	bool searches, spawns; /* the first is of PATH, for a bare name */
	__typeof__(execve) *exec;
	__typeof__(posix_spawn) *spawn;
	pid_t *pid;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
};

/* Returns 0 if a child now runs the program, or -1 with errno. So do the functions that call it. */
static int start(const struct launch *launch, const char *path, char *const *arguments)
{
	if (!launch->spawns)
		return launch->exec(path, arguments, launch->environment);
	return hook_result(-launch->spawn(launch->pid, path, launch->actions, launch->attributes, arguments,
	                                  launch->environment));
}

/* Does what the kernel would with "#!interpreter option". That has the library too, and finds the script. */
static int start_script(const struct launch *launch, char *line, const char *path, char *const *arguments)
{
	char *end = strchrnul(line, '\n'), *option;
	size_t count = 0, first = 0;

	while (end > line && (end[-1] == ' ' || end[-1] == '\t'))
		end--;
	*end = '\0';
	char *interpreter = strtok_r(line, " \t", &option);
	if (!interpreter)
		return hook_fail(ENOEXEC);
	option += strspn(option, " \t");
	while (arguments && arguments[count])
		count++;

	char *all[count + 4];
	all[first++] = interpreter;
	if (*option)
		all[first++] = option;
	all[first++] = (char *)path;
	for (size_t i = 1; i < count; i++)
		all[first++] = arguments[i];
	all[first] = NULL;
	return start(launch, interpreter, all);
}

static int start_inside(const struct launch *launch, const struct target *target, const char *path,
                        char *const *arguments)
{
	char line[FIRST_LINE_SIZE + 1] = "";
	struct stat info = {0};

	if (mount_has_fuse(target->view->mount))
		return start(launch, path, arguments);
	target_stat(target, &info);
	int fd = S_ISREG(info.st_mode) && info.st_mode & S_IXUSR
	             ? fetch_open(target->view, target->node, O_RDONLY | O_CLOEXEC)
	             : -EACCES;
	if (fd < 0)
		return hook_result(fd);
	/* execvp gives the shell whatever the kernel doesn't know. */
	if ((pread(fd, line, FIRST_LINE_SIZE, 0) < 2 || strncmp(line, "#!", 2) != 0) && launch->searches &&
	    !launch->spawns && line[0] != '\x7f')
		stpcpy(line, "#!/bin/sh");
	/* A cache file isn't executable, and a member is only a part of one. */
	bool is_script = strncmp(line, "#!", 2) == 0;
	int copy = is_script ? -1 : memfd_create("mdsfs-program", MFD_CLOEXEC);
	ssize_t sent = copy < 0 ? -1 : 1;
	while (sent > 0)
		sent = sendfile(copy, fd, NULL, GIB);
	hook_close(fd); /* and not at the exec, which would leave it in the table of a vfork's parent */
	if (is_script)
		return start_script(launch, line + 2, path, arguments);
	/* A spawned child may close any descriptor first. */
	if (launch->spawns)
		digits_decimal(stpcpy(digits_decimal(stpcpy(line, "/proc/"), (unsigned)getpid()), "/fd/"),
		               (unsigned)copy);
	else
		proc_descriptor_link(copy, line);
	int result = sent < 0 ? -1 : start(launch, line, arguments);
	KEEP_ERRNO;
	kernel_close(copy);
	return result;
}

/* Where PATH leads for this name, if that is in a mount, which libc's own search wouldn't see; or the name.
 */
OWN_FRAME static const char *search(const char *name, char found[PATH_MAX])
{
	for (const char *at = getenv("PATH"), *end; at; at = *end ? end + 1 : NULL) {
		end = strchrnul(at, ':');
		if ((size_t)(end - at) + strlen(name) + sizeof("./") > PATH_MAX)
			continue;
		char *tail = end == at ? stpcpy(found, ".") : mempcpy(found, at, (size_t)(end - at));
		stpcpy(stpcpy(tail, "/"), name);
		if (access(found, X_OK) == 0) {
			struct target target;

			target_find(&target, AT_FDCWD, found, 0);
			return target.inside ? found : name;
		}
	}
	return name;
}

/* Starts what the kernel must run for this path, which is relative to `folder`. */
static int launch_from(const struct launch *launch, int folder, const char *path, char *const *arguments)
{
	char found[PATH_MAX];

	hook_before_child();
	if (!mounts.any_without_fuse || !path ||
	    (launch->searches && !strchr(path, '/') && (path = search(path, found)) != found))
		return start(launch, path, arguments);
	return BY_PATH(folder, path, 0, -1, start_inside(launch, &target, path, arguments),
	               start(launch, target.path, arguments));
}

#define EXEC_HOOK(name, searches)                                                                            \
	FORWARD(int, name, (const char *path, char *const *arguments, char *const *environment),             \
	        launch_from(&(struct launch){environment, searches, .exec = NEXT(name)}, AT_FDCWD, path,     \
	                    arguments))

EXEC_HOOK(execve, false);
EXEC_HOOK(execvpe, true);
FORWARD(int, execv, (const char *path, char *const *arguments), hook_execve(path, arguments, environ));
FORWARD(int, execvp, (const char *path, char *const *arguments), hook_execvpe(path, arguments, environ));

/* These list their arguments up to a NULL, which for execle is followed by the environment. */
#define LIST_HOOK(name, by_vector, environment)                                                              \
	HOOK(int, name, const char *path, char *first, ...)                                                  \
	{                                                                                                    \
		size_t count = 1;                                                                            \
		va_list rest;                                                                                \
		va_start(rest, first);                                                                       \
		for (const char *next = first; next; next = va_arg(rest, char *))                            \
			count++;                                                                             \
		char *arguments[count], *const *variables = (environment);                                   \
		va_end(rest);                                                                                \
		va_start(rest, first);                                                                       \
		for (size_t i = 0; i < count; i++)                                                           \
			arguments[i] = i ? va_arg(rest, char *) : first;                                     \
		va_end(rest);                                                                                \
		return by_vector(path, arguments, variables);                                                \
	}

LIST_HOOK(execl, hook_execve, environ)
LIST_HOOK(execlp, hook_execvpe, environ)
LIST_HOOK(execle, hook_execve, va_arg(rest, char *const *))

/* glibc carries out posix_spawn's file actions in the child, by system calls that no hook sees. So one that
 * names a path of ours is replaced by one on a descriptor that we open for it. This is glibc's struct
 * __spawn_action, to which releases have only added kinds. */
struct action {
	enum {
		CLOSE,
		DUP2,
		OPEN,
		CHDIR,
		FCHDIR,
		CLOSEFROM
	} kind;
	union {
		struct {
			int fd, new_fd; /* the first is also that of CLOSE, OPEN, FCHDIR and CLOSEFROM */
		};
		struct {
			int fd;
			const char *path;
			int flags;
			mode_t mode;
		} open;
		const char *folder;
	};
};

/* Replaces an action if need be, and follows the child's working directory in `folder`. Sets `opened`, to a
 * number from `unnamed` on. Returns 0, or the errno that the child would have got. */
static int replace_action(struct action *action, int *folder, int unnamed, int *opened)
{
	bool moves = action->kind == CHDIR;
	struct target target;

	if (action->kind == FCHDIR)
		*folder = action->fd;
	if (!moves && action->kind != OPEN)
		return 0;
	const char *path = moves ? action->folder : action->open.path;
	int flags = moves ? O_PATH | O_DIRECTORY : action->open.flags;
	target_find_for_open(&target, *folder, path, flags);
	target_settle(&target);
	bool ours = target.inside || target.path != path;
	if (!ours && !moves)
		return 0;
	int fd = hook_openat(*folder, path, flags | O_CLOEXEC, moves ? 0 : action->open.mode);
	int failure = fd < 0 || (*opened = hook_fcntl(fd, F_DUPFD_CLOEXEC, unnamed)) < 0 ? errno : 0;
	hook_close(fd);
	if (ours)
		*action = (struct action){moves ? FCHDIR : DUP2, .fd = *opened, .new_fd = action->open.fd};
	*folder = moves ? *opened : *folder;
	return failure;
}

static int spawn(struct launch launch, const char *program, char *const *arguments)
{
	KEEP_ERRNO;
	int count = mounts.any_without_fuse && launch.actions ? launch.actions->__used : 0;

	if (count <= 0)
		return launch_from(&launch, AT_FDCWD, program, arguments) < 0 ? errno : 0;
	struct action actions[count];
	int opened[count], folder = AT_FDCWD, unnamed = STDERR_FILENO + 1, failure = 0;
	posix_spawn_file_actions_t replaced = *launch.actions;

	replaced.__actions = memcpy(actions, replaced.__actions, sizeof(actions));
	launch.actions = &replaced;
	for (int i = 0; i < count; i++) {
		int named = actions[i].kind == DUP2    ? actions[i].new_fd
		            : actions[i].kind == CHDIR ? 0
		                                       : actions[i].fd;

		unnamed = named < unnamed ? unnamed : named + 1;
		opened[i] = -1;
	}
	for (int i = 0; i < count && !failure; i++)
		failure = replace_action(&actions[i], &folder, unnamed, &opened[i]);
	if (!failure && launch_from(&launch, folder, program, arguments) < 0)
		failure = errno;
	while (count-- > 0)
		if (opened[count] >= 0)
			hook_close(opened[count]);
	return failure;
}

#define SPAWN_HOOK(name, searches)                                                                           \
	FORWARD(int, name,                                                                                   \
	        (pid_t * pid, const char *program, const posix_spawn_file_actions_t *actions,                \
	         const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment),     \
	        spawn((struct launch){environment, searches, true, NULL, NEXT_SINCE("2.15", name), pid,      \
	                              actions, attributes},                                                  \
	              program, arguments))

SPAWN_HOOK(posix_spawn, false);
SPAWN_HOOK(posix_spawnp, true);
