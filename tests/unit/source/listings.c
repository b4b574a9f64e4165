#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>

#include "source/web/manifest.h"

static char result[1024];

/* As "folder/ unsized sized=12". */
static void describe(struct autoindex *listing, struct buffer *out)
{
	for (size_t i = 0; i < listing->count; i++) {
		const struct autoindex_item *item = &listing->items[i];

		buffer_printf(out, "%s%s%s", out->size ? " " : "", item->name, item->folder ? "/" : "");
		if (!item->folder && item->size != HTTP_UNKNOWN)
			buffer_printf(out, "=%ju", (uintmax_t)item->size);
	}
	autoindex_free(listing);
}

static const char *outcome(int status, struct autoindex *listing, const struct error *error)
{
	AUTO_BUFFER struct buffer text = {0};

	buffer_extend(&text, 0);
	describe(listing, &text);
	snprintf(result, sizeof(result), "%s", status < 0 ? error->text : text.data);
	return result;
}

static const char *page(const char *text)
{
	AUTO_URL struct url base = {0};
	struct autoindex listing = {0};
	struct error error;

	url_parse("http://host/my%20data/", &base);
	return outcome(autoindex_parse(text, &base, &listing, &error), &listing, &error);
}

Test(http_autoindex, only_links_into_the_folder_count)
{
	cr_assert_str_eq(
	    page("<h1>Index of /</h1><a href='?C=N;O=D'>x</a><a href=\"../\">up</a><a href=/>top</a>"
	         "<a href=\"mailto:a@b\"><a href=\"http://other/my%20data/x\"><a href=\"//other/x\">"
	         "<a href=\"%2e%2e/\"><a href=\"a%2Fb\"><a href=\"nul%00\"><a href=\"deep/er\"><a name=x>"
	         "<!-- <a href=\"hidden\"> --><abbr href=\"no\"><a href=\"#top\"><a href=\"./\">"),
	    "");
}

Test(http_autoindex, links_come_in_many_spellings)
{
	cr_assert_str_eq(
	    page(
	        "<h1>Index of /</h1><A class='x>y' HREF = a+b%20c>1</A><a href=\"./d:e/\"><a href=\"./d:e/\">"
	        "<a\nhref='f&amp;&#233;&#x67;&x'><a href=\"/my data/h?download\"><a "
	        "href=\"http://HOST:80/my%20data/i/\">"),
	    "a+b c d:e/ f&ég&x h i/");
}

Test(http_autoindex, json_has_exact_sizes)
{
	cr_assert_str_eq(
	    page("[\n{ \"name\":\"d\", \"type\":\"directory\", \"more\":[{\"a\":\"]\"}] },\n{ "
	         "\"name\":\"\\u00e9\\ud83d\\udc08\\\"\", "
	         "\"type\":\"file\", \"mtime\":\"Fri, 25 Dec 2020 09:00:00 GMT\", \"size\":12 }\n]"),
	    "d/ é🐈\"=12");
	cr_assert_str_eq(page("[ ]"), "");
	cr_assert_str_eq(page("[{\"name\":\"\xe9 é\", \"type\":\"file\"}]"), "\xe9 é");
	cr_assert_not_null(strstr(page("[{\"name\":\"cut\", \"type\":\"file\"},"), "not a folder listing"));
}

Test(http_autoindex, servers_are_known_by_their_pages)
{
	cr_assert_str_eq(
	    page("<html><head><title>host - /my data/</title></head><body><H1>host - /my data/</H1><hr>"
	         "<pre>668 <A HREF=\"/my%20data/iis\">iis</A><br></pre>"),
	    "iis");
	cr_assert_str_eq(page("<title>Directory: /my data/</title><a href=\"/my%20data/jetty/\">"), "jetty/");
	cr_assert_str_eq(page("<title>listing directory /my data/</title><a href=\"/my%20data/express\">"),
	                 "express");
	cr_assert_not_null(strstr(page("<pre>\nWelcome. <a href=\"about\">"), "no folder listing"));
	cr_assert_not_null(strstr(page("<?xml version=\"1.0\"?><ListBucketResult>"), "s3://"));
}

Test(http_autoindex, a_listing_that_caddy_may_have_cut_is_refused)
{
	AUTO_BUFFER struct buffer text = {0};

	for (int i = 0; i < 10000; i++)
		buffer_printf(&text, "%c{\"url\":\"./%d\",\"size\":1,\"mod_time\":\"\",\"is_symlink\":false}",
		              i ? ',' : '[', i);
	buffer_add_text(&text, "]");
	cr_assert_not_null(strstr(page(text.data), "file_limit"));
}

static const char *manifest_bytes(const char *text, size_t size, const char *folder)
{
	AUTO_URL struct url base = {0};
	struct manifest manifest = {0};
	struct autoindex listing = {0};
	struct error error;

	url_parse("http://host/data", &base);
	buffer_add(&manifest.text, text, size);
	int status = manifest_parse(&manifest, &base, &error);

	if (status == 0)
		manifest_list(&manifest, folder, &listing);
	manifest_free(&manifest);
	return outcome(status, &listing, &error);
}

static const char *manifest(const char *text, const char *folder)
{
	return manifest_bytes(text, strlen(text), folder);
}

Test(http_manifest, sizes_come_in_many_layouts)
{
	static const char *const texts[] = {
	    "d/a b\t1\nd/c,d\t20\n",
	    "1\t./d/a b\n20\t./d/c,d\n4096\t./d\n4096\t.\n",
	    "d/a b 1\rd/c,d 2.0E+01",
	    "d\\a b,1\r\nd\\c,d,20\r\n",
	    "\xef\xbb\xbf\"d/a b\";\"1\"\n;\n\"d/c,d\";20.0\n",
	    "My files\n\nlabel,Size,Path\ncat,1,d/a b\ndog, 20 ,\"d/c,d\"\n",
	    "```csv\npath,caption,size\nd/a b,\"two \n\n\"\"lines\"\", x\n\",1\n\"d/c,d\",5\" disk,20\n```\n",
	    "# made by hand\n\turl\tbytes\n0\thttp://host/data/d/a%20b\t1\n1\thttp://host/data/d/c,d\t20\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		cr_assert_str_eq(manifest(texts[i], "d"), "a b=1 c,d=20", "%s gave %s", texts[i], result);
		cr_assert_str_eq(manifest(texts[i], ""), "d/", "%s gave %s", texts[i], result);
	}
}

Test(http_manifest, names_are_not_taken_for_sizes_or_comments)
{
	cr_assert_str_eq(manifest("#1.jpg\ntake 2\n01 intro.wav\n\" edge \"\n", ""),
	                 " edge  #1.jpg 01 intro.wav take 2");
	cr_assert_str_eq(manifest("path\ntake 2\n", ""), "take 2");
	cr_assert_str_eq(manifest("path,label\na,3\n", ""), "a");
	cr_assert_str_eq(manifest_bytes("\xff\xfe\xe9\0\r\0\n\0", 8, ""), "é");
}

Test(http_manifest, a_name_is_not_taken_for_a_header)
{
	cr_assert_str_eq(manifest("a\nname,address.csv\n", ""), "a name,address.csv");
	cr_assert_str_eq(manifest("a\nname,address.csv\nz\n", ""), "a name,address.csv z");
	cr_assert_str_eq(manifest("a\t1\nkey;value.txt\t2\nz\t3\n", ""), "a=1 key;value.txt=2 z=3");
}

Test(http_manifest, folders_are_found_in_any_order)
{
	const char *text = "a-b\na/x\n/a.c/y\na\nempty/\na//z/1\na/x\n";

	cr_assert_str_eq(manifest(text, ""), "a/ a-b a.c/ empty/");
	cr_assert_str_eq(manifest(text, "a"), "x z/");
	cr_assert_str_eq(manifest(text, "empty"), "");
}

Test(http_manifest, a_mistake_is_named_with_its_line)
{
	cr_assert_not_null(strstr(manifest("a\n\nb/../c\n", ""), "line 3: a path may not hold '..'"));
	cr_assert_not_null(strstr(manifest("path,size\na,1.5K\n", ""), "line 2: '1.5K' is not a size"));
	cr_assert_not_null(strstr(manifest("a\t1\nb\t1.000\n", ""), "line 2: '1.000' is not a size"));
	cr_assert_not_null(strstr(manifest("http://other/data/a\n", ""), "line 1: that URL"));
	cr_assert_not_null(
	    strstr(manifest("path,size\na,1\n,1\n", ""), "line 3: the column of paths is empty"));
	cr_assert_not_null(
	    strstr(manifest("path,text\na,\"1\nb,2\n", ""), "line 2: a quote is never closed"));
	cr_assert_not_null(strstr(manifest("label,path,size\n", ""), "names no files"));
	cr_assert_not_null(strstr(manifest("\n\n", ""), "names no files"));
	cr_assert_not_null(strstr(manifest_bytes("\x1f\x8b\0", 3, ""), "not a text file"));
}
