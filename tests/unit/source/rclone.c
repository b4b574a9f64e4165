/* What rclone would be told. Nothing here starts it. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "source/rclone/remote.h"

static void clear_environment(void)
{
	clearenv();
}

TestSuite(rclone, .init = clear_environment);

/* The settings, a line each, and then the identity; or the refusal. */
static const char *told(struct source_options options)
{
	static char text[4096];
	struct remote remote;
	struct error error;

	if (remote_parse(&options, &remote, &error) < 0) {
		snprintf(text, sizeof(text), "%s", error.text);
	} else {
		for (size_t i = 0; i < remote.settings.size; i++)
			if (!remote.settings.data[i])
				remote.settings.data[i] = '\n';
		snprintf(text, sizeof(text), "%s%s$", remote.settings.data, remote.identity);
	}
	remote_free(&remote);
	return text;
}

#define TOLD(expected, ...) strstr(told((struct source_options){__VA_ARGS__}), expected)

Test(rclone, a_path_is_relative_unless_it_has_a_slash_of_its_own)
{
	cr_assert(TOLD("SOURCE_REMOTE=box:a/b\n", .address = "rclone://box/a/b/"));
	cr_assert(TOLD("SOURCE_REMOTE=box:a/b\n", .address = "rclone://box:a/b"));
	cr_assert(TOLD("SOURCE_REMOTE=box:\n", .address = "rclone://box"));
	cr_assert(TOLD("SOURCE_REMOTE=box:/\n", .address = "rclone://box//"));
	cr_assert(TOLD("PARENT_REMOTE=box:/\n", .address = "rclone://box//a"));
	cr_assert(TOLD("listremotes", .address = "rclone://:webdav,pass=secret:a"));
	cr_assert(TOLD("listremotes", .address = "rclone://box,pass=secret:a"));
}

Test(rclone, google_gets_the_default_credentials_unless_anonymous)
{
	cr_assert(TOLD("SOURCE_REMOTE=:gcs:b/p\n", .address = "gs://b/p"));
	cr_assert(TOLD("RCLONE_GCS_ENV_AUTH=true", .address = "gs://b/p"));
	cr_assert_not(TOLD("ENV_AUTH", .address = "gs://b/p", .anonymous = true));
}

Test(rclone, azure_is_told_what_its_own_tools_would_use)
{
	cr_assert(TOLD("set AZURE_STORAGE_ACCOUNT", .address = "az://c/p"));
	setenv("AZURE_STORAGE_ACCOUNT", "mine", 1);
	cr_assert(TOLD("ENV_AUTH=true", .address = "az://c/p"));
	setenv("AZURE_STORAGE_KEY", "k==", 1);
	cr_assert(TOLD("KEY=k==\n", .address = "az://c/p"));
	cr_assert_not(TOLD("ENV_AUTH", .address = "az://c/p"));
	cr_assert_not(TOLD("k==", .address = "az://c/p", .anonymous = true));
	setenv("AZURE_STORAGE_SAS_TOKEN", "?sig=s", 1);
	cr_assert(TOLD("SAS_URL=https://mine.blob.core.windows.net/?sig=s\n", .address = "az://c/p"));
	setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=other;EndpointSuffix=example", 1);
	cr_assert(TOLD("az://c/p at https://other.blob.example$", .address = "az://c/p"));
}
