/* mdsfs changes */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/mem.h"
#include "changes/folder.h"
#include "changes/reconcile.h"
#include "changes/survey.h"
#include "client/runtime.h"
#include "cmd/command.h"
#include "overlay/sharing.h"

#define ID_LENGTH 16

struct job {
	const char *chosen;
	char folder[PATH_MAX]; /* of the source that was asked for */
	const char *output;
	uint64_t count;
	struct error *error;
};

static int is_id(const struct dirent *entry)
{
	return strspn(entry->d_name, "0123456789abcdef") == ID_LENGTH && !entry->d_name[ID_LENGTH];
}

/* Visits the folder of each source that has been written to. */
static int each_source(struct job *job, int (*visit)(struct job *, const char *, const char *, const void *),
                       const void *context)
{
	AUTO_FREE struct dirent **entries = NULL;
	char all[PATH_MAX], name[PATH_MAX];
	int status = changes_locate_all(job->chosen, all, job->error);
	int count = status < 0 ? 0 : scandir(all, &entries, is_id, alphasort);

	if (count < 0 && (errno != ENOENT || job->chosen))
		return error_set(job->error, -errno,
		                 "%s: %s; name the folder that the run had as --changes-dir", all,
		                 strerror(errno));
	for (int i = 0; i < count; free(entries[i++])) {
		AUTO_FREE char *folder = mem_printf("%s/%s", all, entries[i]->d_name);

		if (status == 0 && (status = changes_read_format(folder, name, job->error)) == 0 && *name)
			status = visit(job, folder, name, context);
	}
	return status;
}

/* Control characters are made visible. */
static void print_text(const char *text)
{
	struct error visible;

	for (; *text; text += strnlen(text, 200)) {
		error_set(&visible, 0, "%.200s", text);
		fputs(visible.text, stdout);
	}
}

static int print_source(struct job *job, const char *folder, const char *name, const void *context UNUSED)
{
	struct changes_totals totals;
	int status = changes_add_up(folder, (struct timespec){0}, &totals);

	if (status < 0 || !totals.all)
		return status;
	job->count++;
	printf("%s  ", strrchr(folder, '/') + 1);
	print_text(name);
	printf("  (%s)\n", changes_describe(&totals).text);
	return 0;
}

static int list_sources(struct job *job)
{
	int status = each_source(job, print_source, NULL);

	if (status == 0 && !job->count && changes_locate_all(job->chosen, job->folder, NULL) == 0)
		printf("There are no changes in %s\n", job->folder);
	return status;
}

static size_t without_last_slashes(const char *name)
{
	size_t length = strlen(name);

	while (length > 1 && name[length - 1] == '/')
		length--;
	return length;
}

static int match_id(struct job *job, const char *folder, const char *name UNUSED, const void *wanted)
{
	const char *id = strrchr(folder, '/') + 1;
	char real[PATH_MAX];

	if (strcmp(wanted, id) == 0 ||
	    (realpath(wanted, real) && strtoull(id, NULL, 16) == XXH3_64bits(real, strlen(real))))
		snprintf(job->folder, sizeof(job->folder), "%s", folder);
	return 0;
}

static int match_name(struct job *job, const char *folder, const char *name, const void *wanted)
{
	size_t length = without_last_slashes(wanted);

	if (length != without_last_slashes(name) || memcmp(wanted, name, length) != 0)
		return 0;
	if (*job->folder)
		return error_set(job->error, -ENOTUNIQ,
		                 "several sources are called %s; give the ID that mdsfs changes shows", name);
	snprintf(job->folder, sizeof(job->folder), "%s", folder);
	return 0;
}

static int find_source(struct job *job, const char *wanted)
{
	struct client client;

	bool mounted = runtime_find_mount(&client, wanted, NULL) == 0;
	if (mounted && client.node != INDEX_ROOT)
		return error_set(job->error, -EINVAL,
		                 "%s is inside a mount; name the mount itself, and then any paths in it",
		                 wanted);
	if (mounted && client_attach(&client, NULL) == 0) {
		snprintf(job->folder, sizeof(job->folder), "%s", client.shared->changes.folder);
		client_detach(&client);
	}
	int status = *job->folder ? 0 : each_source(job, match_id, wanted);
	if (status == 0 && !*job->folder)
		status = each_source(job, match_name, wanted);
	if (status == 0 && !*job->folder)
		return error_set(job->error, -ENOENT,
		                 "%s has no changes; mdsfs changes shows the sources that have", wanted);
	return status;
}

static int print_change(void *context, const struct change *change)
{
	((struct job *)context)->count++;
	printf("%-8s ", change_kind_names[change->kind]);
	print_text(change->path);
	fputs(change->folder ? "/" : "", stdout);
	if (change->kind == CHANGE_MOVED) {
		fputs(" from ", stdout);
		print_text(change->origin);
		putchar('/');
	}
	putchar('\n');
	return 0;
}

static int copy_file(const struct change *change, const char *path)
{
	AUTO_CLOSE int in = open(change->real, O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int out = in < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	ssize_t copied = out < 0 ? -1 : 1;

	while (copied > 0)
		copied = sendfile(out, in, NULL, GIB);
	if (copied < 0 || fchmod(out, change->info.st_mode & ACCESSPERMS) < 0 ||
	    futimens(out, (struct timespec[]){change->info.st_atim, change->info.st_mtim}) < 0 ||
	    fsync(out) < 0)
		return -errno;
	return 0;
}

static int copy_link(const struct change *change, const char *path)
{
	char text[PATH_MAX] = "";

	return readlink(change->real, text, sizeof(text) - 1) < 0 || symlink(text, path) < 0 ? -errno : 0;
}

/* What a folder of files can't say is printed. */
static int export_change(void *context, const struct change *change)
{
	struct job *job = context;
	AUTO_FREE char *path = mem_printf("%s/%s", job->output, change->path), *parent = mem_string(path);

	if (change->kind == CHANGE_REMOVED || change->kind == CHANGE_MOVED ||
	    (change->kind == CHANGE_CHANGED && change->folder))
		print_change(job, change);
	if (change->kind == CHANGE_REMOVED)
		return 0;
	*strrchr(parent, '/') = '\0';
	int status = file_make_folders(change->folder ? path : parent, 0777);
	if (status == 0 && change->folder && access(change->real, R_OK | X_OK) < 0)
		status = -errno;
	else if (status == 0 && S_ISREG(change->info.st_mode))
		status = copy_file(change, path);
	else if (status == 0 && S_ISLNK(change->info.st_mode))
		status = copy_link(change, path);
	if (status < 0)
		return error_set(job->error, status, "can't export %s: %s; %s", path, strerror(-status),
		                 status == -EEXIST ? "name an empty folder" : "the changes are still kept");
	return 0;
}

/* Its user may have made a folder read-only. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path can be long */
static void allow_removal(int folder, const char *name)
{
	struct stat info;
	bool is_folder = fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(info.st_mode);
	DIR *listing = is_folder && fchmodat(folder, name, 0700, 0) == 0 ? file_list(folder, name) : NULL;

	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			allow_removal(dirfd(listing), entry->d_name);
	if (listing)
		closedir(listing);
}

static int remove_all(struct job *job, const char *path)
{
	int status = file_remove_tree(AT_FDCWD, path);

	if (status == -EACCES) {
		allow_removal(AT_FDCWD, path);
		status = file_remove_tree(AT_FDCWD, path);
	}
	return status < 0 ? error_set(job->error, status, "can't remove %s: %s", path, strerror(-status)) : 0;
}

/* Only what the listing has is removed, so no path can lead out of the folder. */
static int find_path(void *context, const struct change *change)
{
	const char *wanted = context;
	size_t length = strlen(wanted);

	return strncmp(change->path, wanted, length) == 0 &&
	               (!change->path[length] || change->path[length] == '/')
	           ? -EEXIST
	           : 0;
}

/* Spells it as the listing does, in place: with no "." and no needless slash. */
static void tidy_path(char *path)
{
	char *out = path;

	for (const char *name = path; *name; name += strspn(name, "/")) {
		size_t length = strcspn(name, "/");

		if (length != 1 || *name != '.') {
			if (out != path)
				*out++ = '/';
			out = (char *)memmove(out, name, length) + length;
		}
		name += length;
	}
	if (out != path)
		*out = '\0';
}

static int check_path(struct job *job, char *given)
{
	if (*given != '/')
		tidy_path(given);
	if (changes_survey(job->folder, find_path, given) == -EEXIST)
		return 0;
	return error_set(
	    job->error, -ENOENT,
	    "%s has no changes, so nothing was done; give paths as mdsfs changes list shows them", given);
}

static int discard_path(struct job *job, const char *path)
{
	AUTO_FREE char *real = mem_printf("%s/" CHANGES_FILES "/%s", job->folder, path);
	const char *name = strrchr(real, '/');
	AUTO_FREE char *marker = mem_printf("%.*s/" CHANGES_HIDDEN "%s", (int)(name - real), real, name);
	int status = remove_all(job, marker);
	return status < 0 ? status : remove_all(job, real);
}

static int discard(struct job *job, char **paths, int count)
{
	AUTO_FREE char *files = mem_printf("%s/" CHANGES_FILES, job->folder);
	AUTO_FREE char *wishes = mem_printf("%s/" CHANGES_WISHES, job->folder);
	AUTO_CLOSE int lock = changes_open_lock(job->folder);
	struct changes_totals totals;
	int status = 0;

	if (overlay_lock_byte_or_all(lock, F_WRLCK, CHANGES_BYTE_USERS, false) == -EAGAIN)
		return error_set(job->error, -EBUSY,
		                 "a running job or a writable mount is using these changes, so nothing was "
		                 "discarded; wait for it to end, or unmount it");
	changes_doubt(job->folder);
	/* A job that was killed may have left word there that a file is lost. */
	AUTO_FREE char *work = mem_printf("%s/" CHANGES_WORK, job->folder);
	file_remove_tree(AT_FDCWD, work);
	for (int i = 0; status == 0 && i < count; i++)
		status = discard_path(job, paths[i]);
	if (count)
		return status;
	unlink(wishes);
	changes_add_up(job->folder, (struct timespec){0}, &totals);
	status = remove_all(job, files);
	if (status == 0 && totals.all)
		printf("Discarded: %s\n", changes_describe(&totals).text);
	return status;
}

/* Only a run knows the source's present version, so this leaves it a note. */
static int keep(struct job *job, char **paths, int count)
{
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_WISHES, job->folder);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	AUTO_BUFFER struct buffer wishes = {0};

	for (int i = 0; i < count || !wishes.size; i++)
		buffer_printf(&wishes, "%s%c", count ? paths[i] : "", 0);
	int status = fd < 0 ? -errno : file_write(fd, wishes.data, wishes.size);
	if (status < 0)
		return error_set(job->error, status, "can't write %s: %s", path, strerror(-status));
	changes_doubt(job->folder);
	puts("Your version will win over what the source has at the next run or refresh");
	return 0;
}

/* Whatever sets an attribute copies the file, through either front end. */
static int copy(struct job *job, const char *path)
{
	AUTO_FREE char *above = realpath(path, NULL);
	struct client client;
	struct stat info;

	if (!above || stat(path, &info) < 0)
		return error_set(job->error, -errno,
		                 "%s: %s; name a file in a writable mount, or run this inside mdsfs run",
		                 path, strerror(errno));
	while (*above && client_find(&client, above, NULL) < 0)
		*strrchr(above, '/') = '\0';
	if (!*above || !S_ISREG(info.st_mode))
		return error_set(job->error, -EINVAL, "%s isn't a file in an mdsfs mount; give DIR/PATH",
		                 path);
	if (chmod(path, info.st_mode & ALLPERMS) == 0)
		return 0;
	return error_set(job->error, -errno, "can't copy %s: %s; %s", path, strerror(errno),
	                 errno == EROFS ? "drop --read-only, or mount it with --writable"
	                 : errno == EBUSY
	                     ? "end the programs that have it open"
	                     : "choose another folder with --changes-dir, if that one is the cause");
}

static int run(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    OPTION("changes-dir", OPTION_TEXT, struct job, chosen, "DIR",
	           "where writes are kept (MDSFS_CHANGES_DIR, or ~/.local/share/mdsfs/changes)"),
	    {0},
	};
	struct job job = {.error = error};
	struct command_line line = {
	    .name = "mdsfs changes",
	    .operands = "[list|export|keep|discard|copy] [SOURCE] [PATH...]",
	    .summary =
	        "Show, copy out or throw away what was written to a dataset; the source has none of it.\n"
	        "  list                      the sources that have changes\n"
	        "  list SOURCE               what was added, changed, removed and moved\n"
	        "  export SOURCE OUTPUT      copy the files into that folder, and print the rest\n"
	        "  keep SOURCE [PATH...]     let your version of all, or of these, win over a changed "
	        "source\n"
	        "  discard SOURCE [PATH...]  bring back the source's version of all, or of these\n"
	        "  copy DIR/PATH...          copy these files of a mount into its changes now\n"
	        "SOURCE is a source, its ID as list shows it, or a writable mount.",
	    .max_operands = argc,
	    .groups = (struct option_group[]){{specs, &job}, {0}},
	};
	int status = options_parse(&line, argc, argv, error), count = line.operand_count;

	if (status != 0)
		return status < 0 ? status : 0;
	const char *verb = count ? line.operand[0] : "list";
	bool lists = strcmp(verb, "list") == 0 && count <= 2,
	     exports = strcmp(verb, "export") == 0 && count == 3;
	bool keeps = strcmp(verb, "keep") == 0, copies = strcmp(verb, "copy") == 0;
	if (!lists && !(exports && *line.operand[2]) &&
	    (count < 2 || !(keeps || copies || strcmp(verb, "discard") == 0)))
		return error_set(
		    error, -EINVAL,
		    "usage: mdsfs changes list [SOURCE], export SOURCE OUTPUT, keep SOURCE [PATH...], "
		    "discard SOURCE [PATH...], or copy DIR/PATH...");
	if (count < 2)
		return list_sources(&job);
	for (int i = 1; copies && status == 0 && i < count; i++)
		status = copy(&job, line.operand[i]);
	if (copies || (status = find_source(&job, line.operand[1])) < 0)
		return status;
	job.output = exports ? line.operand[2] : NULL;
	if (lists || exports)
		return changes_survey(job.folder, lists ? print_change : export_change, &job);
	for (int i = 2; status == 0 && i < count; i++)
		status = check_path(&job, line.operand[i]);
	return status < 0 ? status : (keeps ? keep : discard)(&job, line.operand + 2, count - 2);
}

const struct command changes_command = {"changes",
                                        "list, export, keep or discard what was written to a dataset", run};
