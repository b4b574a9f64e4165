#include "changes/notice.h"

#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/units.h"
#include "changes/survey.h"

static const char *id_of(const struct changes_state *state)
{
	return strrchr(state->folder, '/') + 1;
}

/* What picks these changes, wherever they are kept. */
static void add_command(struct buffer *line, const struct changes_state *state)
{
	buffer_printf(line, "mdsfs changes list %s", id_of(state));
	if (state->chosen)
		buffer_printf(line, " --changes-dir %.*s", (int)(id_of(state) - 1 - state->folder),
		              state->folder);
}

struct changes_notice changes_notice_start(const struct client *client)
{
	const struct changes_state *state = &client->shared->changes;
	struct changes_notice notice = {.refused = state->refused};
	AUTO_BUFFER struct buffer command = {0};
	struct changes_totals totals = {0};

	if (state->present)
		changes_add_up(state->folder, &client->index, (struct timespec){0}, &totals);
	clock_gettime(CLOCK_REALTIME_COARSE, &notice.started); /* the clock of files' times */
	if (!totals.all)
		return notice;
	add_command(&command, state);
	log_line("%s has earlier changes over its source (%s); see %s", client->shared->mount_point,
	         changes_describe(&totals).text, command.data);
	if (totals.outdated)
		log_line("the source has changed under %s of them, such as %s, and your version hides it; "
		         "mdsfs changes discard brings the source's back",
		         units_count(totals.outdated).text, totals.first_outdated);
	return notice;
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

void changes_notice_end(const struct client *client, const struct changes_notice *notice)
{
	const struct changes_state *state = &client->shared->changes;
	AUTO_BUFFER struct buffer command = {0};
	struct changes_totals totals = {0};

	if (state->refused > notice->refused)
		tell_refusals(client, state->refused - notice->refused);
	if (state->failure)
		log_line("writes to %s failed: %s: %s; choose another folder with --changes-dir",
		         client->shared->mount_point, state->folder, strerror(state->failure));
	if (state->begun)
		changes_add_up(state->folder, NULL, notice->started, &totals);
	if (!totals.all)
		return;
	add_command(&command, state);
	log_line("wrote to %s (%s), and kept that for the next run, apart from the source; see %s",
	         client->shared->mount_point, changes_describe(&totals).text, command.data);
}
