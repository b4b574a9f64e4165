#include "source/rclone/remote.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/text.h"

/* A remote may be an FTP or SFTP server, where each request at once is a login. */
#define REMOTE_CONNECTIONS 64
#define CLOUD_CONNECTIONS 256

/* Secrets go to rclone in its environment, which other users can't read. */
static void set(struct remote *remote, const char *name, const char *value)
{
	if (value)
		buffer_printf(&remote->settings, "%s=%s%c", name, value, '\0');
}

/* Unless the user has set it. */
static void suggest(struct remote *remote, const char *name, const char *value)
{
	if (!text_variable(name))
		set(remote, name, value);
}

/* Returns what tells this store from another, for the identity. */
static char *configure_google(struct remote *remote, const struct source_options *options)
{
	const char *endpoint = FIRST_OF(options->endpoint, text_variable("RCLONE_GCS_ENDPOINT"));

	set(remote, "RCLONE_GCS_ENDPOINT", endpoint);
	if (options->anonymous)
		set(remote, "RCLONE_GCS_ANONYMOUS", "true");
	else if (!text_variable("RCLONE_GCS_ANONYMOUS"))
		suggest(remote, "RCLONE_GCS_ENV_AUTH", "true");
	return mem_string(endpoint ? endpoint : "Google");
}

/* A field of a connection string, which reads "Name=value;Name=value". The caller frees it. */
static char *connection_field(const char *name)
{
	const char *text = text_variable("AZURE_STORAGE_CONNECTION_STRING");
	size_t length = strlen(name);

	for (; text && *(text += strspn(text, "; ")); text += strcspn(text, ";"))
		if (!strncasecmp(text, name, length) && text[length] == '=')
			return mem_printf("%.*s", (int)strcspn(text + length + 1, ";"), text + length + 1);
	return NULL;
}

/* rclone doesn't read the variables of Azure's own tools. NULL if no account is named. */
static char *configure_azure(struct remote *remote, const struct source_options *options)
{
	AUTO_FREE char *its_account = connection_field("AccountName"),
	               *its_key = connection_field("AccountKey");
	AUTO_FREE char *its_endpoint = connection_field("BlobEndpoint"),
	               *its_sas = connection_field("SharedAccessSignature");
	AUTO_FREE char *suffix = connection_field("EndpointSuffix");
	const char *account =
	    FIRST_OF(text_variable("RCLONE_AZUREBLOB_ACCOUNT"), its_account,
	             text_variable("AZURE_STORAGE_ACCOUNT"), text_variable("AZURE_STORAGE_ACCOUNT_NAME"));
	const char *key =
	    FIRST_OF(text_variable("RCLONE_AZUREBLOB_KEY"), its_key, text_variable("AZURE_STORAGE_KEY"),
	             text_variable("AZURE_STORAGE_ACCOUNT_KEY"));
	const char *sas = FIRST_OF(its_sas, text_variable("AZURE_STORAGE_SAS_TOKEN"));
	const char *given =
	    FIRST_OF(options->endpoint, its_endpoint, text_variable("RCLONE_AZUREBLOB_ENDPOINT"));

	if (!account && !(given && sas))
		return NULL;
	char *endpoint =
	    given ? text_cut_slashes(mem_string(given))
	          : mem_printf("https://%s.blob.%s", account, suffix ? suffix : "core.windows.net");

	set(remote, "RCLONE_AZUREBLOB_ACCOUNT", account);
	if (given || (suffix && strcmp(suffix, "core.windows.net") != 0))
		set(remote, "RCLONE_AZUREBLOB_ENDPOINT", endpoint);
	if (options->anonymous)
		return endpoint;
	AUTO_FREE char *signed_url = sas ? mem_printf("%s/?%s", endpoint, sas + (*sas == '?')) : NULL;

	if (sas)
		suggest(remote, "RCLONE_AZUREBLOB_SAS_URL", signed_url);
	else if (key)
		set(remote, "RCLONE_AZUREBLOB_KEY", key);
	else if (!text_variable("RCLONE_AZUREBLOB_SAS_URL"))
		suggest(remote, "RCLONE_AZUREBLOB_ENV_AUTH", "true");
	return endpoint;
}

static const struct scheme {
	const char *prefix, *form, *backend;
	char *(*configure)(struct remote *remote, const struct source_options *options);
} schemes[] = {
    {"rclone://", "REMOTE/PATH, with a name from 'rclone listremotes'", NULL, NULL},
    {"gs://", "BUCKET/PATH", ":gcs", configure_google},
    {"az://", "CONTAINER/PATH, and set AZURE_STORAGE_ACCOUNT", ":azureblob", configure_azure},
};

static const struct scheme *scheme_of(const char *address)
{
	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (!strncasecmp(address, schemes[i].prefix, strlen(schemes[i].prefix)))
			return &schemes[i];
	return NULL;
}

bool remote_claims(const char *address)
{
	return scheme_of(address);
}

static void define_remotes(struct remote *remote, const char *base, const char *path)
{
	const char *slash = strrchr(path, '/');
	AUTO_FREE char *source = mem_printf("%s:%s", base, path);
	AUTO_FREE char *parent =
	    mem_printf("%s:%.*s", base, slash ? (int)(slash - path) + (slash == path) : 0, path);

	remote->leaf = mem_string(slash ? slash + 1 : path);
	set(remote, "RCLONE_CONFIG_MDSFSSOURCE_TYPE", "alias");
	set(remote, "RCLONE_CONFIG_MDSFSSOURCE_REMOTE", source);
	set(remote, "RCLONE_CONFIG_MDSFSPARENT_TYPE", "alias");
	set(remote, "RCLONE_CONFIG_MDSFSPARENT_REMOTE", parent);
	/* We retry, and slow down when asked to. Left alone, rclone sends a WebDAV server 100 requests a
	 * second. */
	suggest(remote, "RCLONE_LOW_LEVEL_RETRIES", "3");
	suggest(remote, "RCLONE_WEBDAV_PACER_MIN_SLEEP", "10us");
	/* Otherwise a listing of S3 or Swift asks about each file. */
	suggest(remote, "RCLONE_USE_SERVER_MODTIME", "true");
}

int remote_parse(const struct source_options *options, struct remote *remote, struct error *error)
{
	const struct scheme *scheme = scheme_of(options->address);
	const char *rest = options->address + strlen(scheme->prefix);
	size_t length = strcspn(rest, ":/");
	AUTO_FREE char *first = mem_printf("%.*s", (int)length, rest);
	/* rclone's own "REMOTE:PATH" is taken too. A second slash starts an absolute path. */
	AUTO_FREE char *path = mem_string(rest + length + (rest[length] != '\0'));

	*remote = (struct remote){.connections = scheme->backend ? CLOUD_CONNECTIONS : REMOTE_CONNECTIONS};
	AUTO_FREE char *store = scheme->backend ? scheme->configure(remote, options) : mem_string("rclone");

	/* A comma would start settings, which may be secrets, and SOURCE is shown to anyone. */
	if (!*first || strpbrk(first, ",@") || !store)
		return error_set(error, -EINVAL, "SOURCE is incomplete or misspelt; write %s%s",
		                 scheme->prefix, scheme->form);
	text_cut_slashes(path + (*path == '/'));
	AUTO_FREE char *whole = text_join_path(first, path);

	define_remotes(remote, scheme->backend ? scheme->backend : first, scheme->backend ? whole : path);
	remote->name = mem_printf("%s%s", scheme->prefix, whole);
	remote->identity = mem_printf("%s at %s", remote->name, store);
	return 0;
}

void remote_free(struct remote *remote)
{
	free(remote->name);
	free(remote->identity);
	free(remote->leaf);
	buffer_free(&remote->settings);
}
