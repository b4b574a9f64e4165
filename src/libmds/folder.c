#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmds/internal.h"

static int attach(struct mds_folder *folder, const char *path)
{
	struct client *client = &folder->client;
	int status = client_attach(client, mds_last_error());

	if (status < 0)
		return status;
	if (client->node >= client->index.count || client->index.nodes[client->node].kind != INDEX_FOLDER) {
		client_detach(client);
		return error_set(mds_last_error(), -ENOTDIR, "%s: not a folder; name the dataset's folder",
		                 path);
	}
	index_path(&client->index, client->node, folder->from_root);
	snprintf(folder->mount_point, sizeof(folder->mount_point), "%s", client->shared->mount_point);
	return 0;
}

int mds_open(struct mds_folder **out, const char *path, unsigned flags)
{
	struct mds_folder *folder = calloc(1, sizeof(*folder));

	*out = NULL;
	if (!folder)
		return mds_out_of_memory();
	int status = client_find(&folder->client, path, mds_last_error());
	bool walks = status < 0 && status != -ENOTCONN;
	if (status == 0)
		status = attach(folder, path);
	/* The index has the source's files, and a list of samples must have what was added and removed. */
	if (flags & MDS_ANY_FOLDER && (walks || (status == 0 && folder->client.shared->changes.present))) {
		client_detach(&folder->client);
		status = mds_walk(&folder->client.index, path);
	}
	if (status < 0) {
		free(folder);
		return status;
	}
	if (!realpath(path, folder->real_path))
		snprintf(folder->real_path, sizeof(folder->real_path), "%s", path);
	*out = folder;
	return 0;
}

void mds_close(struct mds_folder *folder)
{
	if (folder && folder->client.shared)
		client_detach(&folder->client);
	else if (folder)
		mds_walk_free(&folder->client.index);
	free(folder);
}

const char *mds_mount_point(const struct mds_folder *folder)
{
	return folder->client.shared ? folder->mount_point : NULL;
}

const struct index *mds_current_index(struct mds_folder *folder)
{
	struct client *client = &folder->client;

	if (!client->shared ||
	    atomic_load_explicit(&client->shared->generation, memory_order_acquire) == client->generation)
		return &client->index;
	struct client fresh = {.node = client->node};
	memcpy(fresh.socket_path, client->socket_path, sizeof(fresh.socket_path));
	/* If the mount can't be reached, the old index is still a good hint. */
	if (client_attach(&fresh, NULL) < 0)
		return &client->index;
	/* Numbers are never reused, so a smaller index is another mount's, at the same socket. */
	if (fresh.index.count < client->index.count) {
		client_detach(&fresh);
		return &client->index;
	}
	uint32_t node = index_find(&fresh.index, INDEX_ROOT, folder->from_root);
	if (node != INDEX_NONE && fresh.index.nodes[node].kind == INDEX_FOLDER)
		fresh.node = node;
	client_detach(client);
	*client = fresh;
	return &client->index;
}

uint32_t mds_generation(struct mds_folder *folder)
{
	mds_current_index(folder);
	return folder->client.generation;
}

/* What follows `folder` and a slash in `path`, or NULL if it doesn't start with them. */
static const char *below(const char *folder, const char *path)
{
	size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

	return *folder && strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1
	                                                                            : NULL;
}

static uint32_t find_absolute(const struct mds_folder *folder, const char *path)
{
	const struct client *client = &folder->client;
	const char *rest = below(folder->real_path, path);

	if (rest)
		return index_find(&client->index, client->node, rest);
	rest = below(folder->mount_point, path);
	return rest ? index_find(&client->index, INDEX_ROOT, rest) : INDEX_NONE;
}

/* Resolves one component more each time: the dataset itself may hold links, which the index has followed. */
static uint32_t find_through_links(const struct mds_folder *folder, const char *path)
{
	char head[PATH_MAX], real[PATH_MAX], joined[2 * PATH_MAX];
	uint32_t node = INDEX_NONE;

	for (size_t end = 0; node == INDEX_NONE && path[end];) {
		end += 1 + strcspn(path + end + 1, "/");
		if (end >= sizeof(head))
			break;
		memcpy(head, path, end);
		head[end] = '\0';
		if (!realpath(head, real))
			break;
		snprintf(joined, sizeof(joined), "%s%s", real, path + end);
		node = find_absolute(folder, joined);
	}
	return node;
}

uint32_t mds_lookup(struct mds_folder *folder, const char *path)
{
	const struct index *index = mds_current_index(folder);
	uint32_t node =
	    *path == '/' ? find_absolute(folder, path) : index_find(index, folder->client.node, path);

	if (node == INDEX_NONE && *path == '/')
		node = find_through_links(folder, path);
	return node == INDEX_NONE || index->nodes[node].kind == INDEX_FOLDER ? MDS_NO_FILE : node;
}

static bool is_inside(const char *from_root, const char *folder, size_t length)
{
	return length == 0 || (strncmp(from_root, folder, length) == 0 && from_root[length] == '/');
}

int mds_path(struct mds_folder *folder, uint32_t file, char *path, size_t size)
{
	const struct index *index = mds_current_index(folder);
	char from_root[INDEX_PATH_SIZE];
	size_t shared = strlen(folder->from_root), ups = 0;

	if (file >= index->count || index->nodes[file].kind == INDEX_FOLDER)
		return error_set(mds_last_error(), -ERANGE, "%u is not the number of a file", file);
	index_path(index, file, from_root);
	for (; !is_inside(from_root, folder->from_root, shared); ups++) {
		const char *slash = memrchr(folder->from_root, '/', shared);

		shared = slash ? (size_t)(slash - folder->from_root) : 0;
	}
	const char *rest = from_root + shared + (shared > 0);
	if (3 * ups + strlen(rest) >= size)
		return error_set(mds_last_error(), -ERANGE, "%s: the path doesn't fit in %zu bytes", rest,
		                 size);
	for (; ups > 0; ups--)
		path = stpcpy(path, "../");
	memcpy(path, rest, strlen(rest) + 1);
	return 0;
}

void mds_report_batches(const struct mds_folder *folder, uint32_t rank, uint64_t batches, uint64_t waited_ns,
                        uint64_t computed_ns)
{
	struct control_message note = {.code = CONTROL_BATCHES,
	                               .values = {rank, batches, waited_ns, computed_ns}};

	if (folder->client.shared)
		control_notify(folder->client.socket_path, &note);
}
