#include "changes/notice.h"

#include <errno.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"
#include "changes/folder.h"
#include "changes/survey.h"

static int stop_at_first(void *context UNUSED, const struct change *change UNUSED)
{
	return -EEXIST;
}

struct changes_notice changes_notice_start(const struct client *client)
{
	const struct changes_state *state = &client->shared->changes;
	struct changes_notice notice = {.refused = state->refused};
	bool stale = state->begun || !*state->earlier;

	for (int kind = 0; kind < CHANGES_REFUSALS; kind++)
		notice.refusals[kind] = state->refusals[kind].count;
	clock_gettime(CLOCK_REALTIME_COARSE, &notice.started); /* the clock of files' times */
	if (!state->present || (stale && changes_survey(state->folder, stop_at_first, NULL) != -EEXIST))
		return notice;
	AUTO_FREE char *which = changes_operands(state), *totals = mem_printf(" (%s)", state->earlier);
	log_line("%s has earlier changes over its source%s; see mdsfs changes list %s",
	         client->shared->mount_point, stale ? "" : totals, which);
	return notice;
}

void changes_tell_refusal(const struct shared *shared, enum changes_refusal kind)
{
	AUTO_FREE char *path =
	    mem_printf("%s/%.1023s", shared->mount_point, shared->changes.refusals[kind].path);

	if (kind == CHANGES_NEEDS_COPY || kind == CHANGES_PASSING)
		log_line("%s %s was refused, because the file had yet to be copied, and another process had "
		         "mapped, "
		         "locked, moved or shared it; before anything opens it, run: mdsfs changes copy %s",
		         kind == CHANGES_NEEDS_COPY ? "a write to" : "a lock or a read of", path, path);
	else if (kind == CHANGES_NO_PARENT)
		log_line("%.1023s was refused in a folder of %s that had been removed; leave a folder before "
		         "it is "
		         "removed, or give an absolute path",
		         shared->changes.refusals[kind].path, shared->mount_point);
	else
		log_line(
		    "%s %s %s refused, because FUSE keeps its own pages, and two jobs had the file open; run "
		    "them as one job, or both with the preload library, after: mdsfs changes copy %s",
		    kind == CHANGES_MAPPING ? "an open or a shared mapping of" : "a shared mapping of", path,
		    kind == CHANGES_MAPPING ? "was" : "would be", path);
}

static void tell_refusals(const struct client *client, uint64_t count)
{
	const struct changes_state *state = &client->shared->changes;
	AUTO_BUFFER struct buffer names = {0};

	for (uint32_t i = 0; i < min_u64(state->named, CHANGES_MAX_NAMED); i++)
		buffer_printf(&names, "%s%.255s", i ? ", " : ", such as to ", state->refused_paths[i]);
	log_line("%s is read-only, and refused %s write%s%s; to allow them, %s", client->shared->mount_point,
	         units_count(count).text, count == 1 ? "" : "s", names.size ? names.data : "",
	         *state->folder              ? "give a --changes-dir outside the source"
	         : client->shared->transient ? "drop --read-only"
	                                     : "mount it with --writable");
}

void changes_notice_end(const struct client *client, const struct changes_notice *notice, bool quiet,
                        bool failed)
{
	const struct changes_state *state = &client->shared->changes;
	struct changes_totals totals = {0};

	for (enum changes_refusal kind = 0; kind < CHANGES_REFUSALS; kind++)
		if (state->refusals[kind].count > notice->refusals[kind] &&
		    (failed || kind < CHANGES_PASSING))
			changes_tell_refusal(client->shared, kind);
	if (state->failure)
		log_line("writes to %s failed: %s: %s; choose another folder with --changes-dir",
		         client->shared->mount_point, state->folder, strerror(state->failure));
	if (!quiet && state->refused > notice->refused)
		tell_refusals(client, state->refused - notice->refused);
	if (!quiet && state->begun)
		changes_add_up(state->folder, notice->started, &totals);
	if (!totals.all)
		return;
	AUTO_FREE char *which = changes_operands(state);
	if (state->fleeting)
		log_line("wrote to %s (%s), but that is in %s, which goes with this container or at the next "
		         "boot; to "
		         "save it, give a --changes-dir on a disk or a volume; see mdsfs changes list %s",
		         client->shared->mount_point, changes_describe(&totals).text, state->folder, which);
	else
		log_line("wrote to %s (%s), and kept that for the next run in %s; see mdsfs changes list %s",
		         client->shared->mount_point, changes_describe(&totals).text, state->folder, which);
}
