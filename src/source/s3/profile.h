/* One profile from the AWS tools' two files, ~/.aws/credentials and ~/.aws/config. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* Where to read it from. */
struct profile_location {
	char *name, *credentials_file, *config_file;
	bool named; /* by the user, and so must exist */
};

/* Settings as text: names and values in turn, each followed by a NUL. A setting nested under "s3 =" is
 * called "s3.NAME". Zeroed is empty. */
struct profile {
	struct buffer credentials, config;
	struct buffer services; /* the section that the profile's "services" names */
};

/* `name` is from --profile, or NULL. The rest comes from the environment. */
void profile_locate(struct profile_location *location, const char *name);
void profile_location_free(struct profile_location *location);

/* Blocks on the disk. A missing file is no failure. */
int profile_read(const struct profile_location *location, struct profile *profile, struct error *error);
void profile_free(struct profile *profile);
/* From either file, or NULL. */
const char *profile_get(const struct profile *profile, const char *name);
/* A service's address, given the variable and the nested setting that are its own; or NULL for AWS's. */
const char *profile_endpoint(const struct profile *profile, const char *variable, const char *setting);

/* Adds the settings of `[kind name]`, or of `[name]` if `kind` is NULL. False if there is no such section. */
bool profile_parse(const char *text, const char *kind, const char *name, struct buffer *settings);
/* The last value of that name, or NULL if that is empty or there is none. */
const char *profile_setting(const struct buffer *settings, const char *name);

#define AUTO_PROFILE __attribute__((cleanup(profile_free)))
