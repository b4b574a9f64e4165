/* scandir, glob and nftw. glibc's own call its inner functions, which no hook sees, so with no FUSE they are
 * rebuilt here on the public ones. */
#include <dirent.h>
#include <ftw.h>
#include <glob.h>
#include <search.h>
#include <stdlib.h>

#include "preload/cwd.h"
#include "preload/hooks/hooks.h"

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);
typedef int visitor(const char *, const struct stat *, int, struct FTW *);

/* True if libc can't search this path. It would find the empty folder that a mount hides, and say nothing. */
static bool needs_our_search(struct target *target, int folder, const char *path, int flags)
{
	target_find(target, folder, path, flags);
	target_settle(target);
	return mounts.any_without_fuse && target->inside;
}

static int scan(int base, const char *path, struct dirent ***result, entry_filter *filter, entry_order *order)
{
	int fd = hook_openat(base, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), count = 0;
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	struct dirent **list = NULL, *entry;

	if (!folder) {
		KEEP_ERRNO;

		hook_close(fd);
		return -1;
	}
	while ((entry = readdir(folder))) {
		if (filter && !filter(entry))
			continue;
		/* Room doubles each time that the count reaches a power of two. */
		struct dirent **longer =
		    count & (count - 1) ? list : reallocarray(list, 2 * count + 1, sizeof(entry));
		if (!longer || !((list = longer)[count] = malloc(entry->d_reclen)))
			break;
		memcpy(list[count++], entry, entry->d_reclen);
	}
	closedir(folder);
	if (entry) {
		while (count > 0)
			free(list[--count]);
		free(list);
		return hook_fail(ENOMEM);
	}
	if (order && count)
		qsort(list, (size_t)count, sizeof(entry), (comparison_fn_t)order);
	*result = list;
	return count;
}

HOOK64(int, scandirat, int folder, const char *path, struct dirent ***result, entry_filter *filter,
       entry_order *order)
{
	struct target target;

	return needs_our_search(&target, folder, path, 0)
	           ? scan(folder, path, result, filter, order)
	           : NEXT(scandirat)(folder, target.path, result, filter, order);
}

FORWARD64(int, scandir, (const char *path, struct dirent ***result, entry_filter *filter, entry_order *order),
          hook_scandirat(AT_FDCWD, path, result, filter, order));

HOOK64(int, glob, const char *pattern, int flags, int (*complain)(const char *, int), glob_t *found)
{
	int ours = mounts.any_without_fuse && found ? GLOB_ALTDIRFUNC & ~flags : 0;

	if (ours) {
		found->gl_opendir = (void *)opendir;
		found->gl_readdir = (void *)readdir;
		found->gl_closedir = (void *)closedir;
		found->gl_stat = stat;
		found->gl_lstat = lstat;
	}
	int result = NEXT_SINCE("2.27", glob)(pattern, flags | ours, complain, found);
	if (ours)
		found->gl_flags &= ~ours;
	return result;
}

/* A walk of part of a mount. */
struct tree {
	visitor *visit;
	int flags;
	int dangling;  /* the kind that a link to nothing is reported as */
	int start;     /* with FTW_CHDIR, the working directory between visits */
	dev_t device;  /* the root's */
	void *folders; /* those that it has met, since links may lead to one again */
	char path[PATH_MAX];
};

/* 0 in place of a result that only asks for this action. */
static int obey(const struct tree *tree, int result, int action)
{
	return tree->flags & FTW_ACTIONRETVAL && result == action ? 0 : result;
}

static int report(struct tree *tree, const struct stat *info, int kind, struct FTW place)
{
	size_t folder = kind == FTW_DP ? PATH_MAX : (size_t)place.base;

	if (!(tree->flags & FTW_CHDIR))
		return tree->visit(tree->path, info, kind, &place);
	int result = folder && chdir(strndupa(tree->path, folder)) < 0
	                 ? -1
	                 : tree->visit(tree->path, info, kind, &place);
	return fchdir(tree->start) < 0 ? -1 : result;
}

static int compare_folders(const void *left, const void *right)
{
	return memcmp(left, right, 2 * sizeof(uint64_t));
}

/* 1 if it was met before, 0 if not, and -1 with no memory. */
static int meet_folder(struct tree *tree, const struct stat *info)
{
	uint64_t identity[] = {info->st_dev, info->st_ino};

	if (tfind(identity, &tree->folders, compare_folders))
		return 1;
	void *kept = malloc(sizeof(identity));
	return kept && tsearch(memcpy(kept, identity, sizeof(identity)), &tree->folders, compare_folders)
	           ? 0
	           : -1;
}

/* Recurses no deeper than a path can be long. */
static int visit_path(struct tree *tree, struct FTW place)
{
	size_t length = strlen(tree->path);
	struct stat info = {0};

	if (hook_fstatat(AT_FDCWD, tree->path, &info, AT_SYMLINK_NOFOLLOW) < 0)
		return report(tree, &info, FTW_NS, place);
	if (S_ISLNK(info.st_mode) && !(tree->flags & FTW_PHYS) &&
	    hook_fstatat(AT_FDCWD, tree->path, &info, 0) < 0)
		return report(tree, &info, tree->dangling, place);
	tree->device = place.level ? tree->device : info.st_dev;
	if (tree->flags & FTW_MOUNT && info.st_dev != tree->device)
		return 0;
	if (!S_ISDIR(info.st_mode))
		return report(tree, &info, S_ISLNK(info.st_mode) ? FTW_SL : FTW_F, place);
	int met = meet_folder(tree, &info);
	if (met)
		return met < 0 ? -1 : 0;
	int result = tree->flags & FTW_DEPTH ? 0 : report(tree, &info, FTW_D, place);
	DIR *folder = result ? NULL : opendir(tree->path);
	if (!folder)
		return result ? result : -1;
	for (const struct dirent *entry; !result && (entry = readdir(folder));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		if (length + 1 + strlen(entry->d_name) >= PATH_MAX) {
			result = hook_fail(ENAMETOOLONG);
			break;
		}
		stpcpy(stpcpy(tree->path + length, "/"), entry->d_name);
		result = obey(tree, visit_path(tree, (struct FTW){(int)length + 1, place.level + 1}),
		              FTW_SKIP_SUBTREE);
	}
	closedir(folder);
	tree->path[length] = '\0';
	result = obey(tree, result, FTW_SKIP_SIBLINGS);
	return !result && tree->flags & FTW_DEPTH ? report(tree, &info, FTW_DP, place) : result;
}

static int visit_tree(const struct target *root, visitor *visit, int flags, int dangling)
{
	struct tree tree = {.visit = visit, .flags = flags, .dangling = dangling};
	size_t length = strlen(root->given);

	if (root->error || length >= PATH_MAX)
		return hook_fail(root->error ? root->error : ENAMETOOLONG);
	while (length > 1 && root->given[length - 1] == '/')
		length--;
	const char *slash = strrchr(memcpy(tree.path, root->given, length), '/');
	if (flags & FTW_CHDIR && (tree.start = hook_openat(AT_FDCWD, ".", O_PATH | O_CLOEXEC)) < 0)
		return -1;
	int result = visit_path(&tree, (struct FTW){slash ? (int)(slash - tree.path) + 1 : 0, 0});
	tdestroy(tree.folders, free);
	if (flags & FTW_CHDIR)
		hook_close(tree.start);
	return obey(&tree, obey(&tree, result, FTW_SKIP_SUBTREE), FTW_SKIP_SIBLINGS);
}

HOOK64(int, nftw, const char *path, visitor *visit, int descriptors, int flags)
{
	struct target root;

	if (needs_our_search(&root, AT_FDCWD, path, flags & FTW_PHYS ? AT_SYMLINK_NOFOLLOW : 0))
		return visit_tree(&root, visit, flags, FTW_SLN);
	if (flags & FTW_CHDIR)
		cwd_distrust();
	return NEXT_SINCE("2.3.3", nftw)(root.path, visit, descriptors, flags);
}

/* As in glibc, its visitor is given a fourth argument, which it doesn't look at. */
HOOK64(int, ftw, const char *path, visitor *visit, int descriptors)
{
	struct target root;

	return needs_our_search(&root, AT_FDCWD, path, 0) ? visit_tree(&root, visit, 0, FTW_NS)
	                                                  : NEXT(ftw)(root.path, visit, descriptors);
}
