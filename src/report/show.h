/* Getting a mount's metrics, and showing them: what `stats`, `top`, `report` and `run` have in common. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "client/client.h"
#include "stats/record.h"

/* A few lines about the run, with the verdict. All three need only client->socket_path; an index adds advice.
 */
int show_summary(const struct client *client, FILE *out, struct error *error);
/* Tells the mount that mdsfs run starts the job, so that no verdict advises it. */
void show_note_launch(const struct client *client, unsigned launch); /* enum metrics_launch */
/* Writes the HTML report to `path`, as show_save does. */
int show_report(const struct client *client, const char *path, struct error *error);

/* The caller frees `*record`. */
int show_fetch(const struct client *client, enum record_request request, struct record **record,
               struct error *error);
/* Replaces a file by rename, so that nobody sees half of it. NULL or "-" is stdout. */
int show_save(const char *path, const struct buffer *content, struct error *error);
