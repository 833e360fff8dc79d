/* A plugin for Flux's job shell. It puts `gpurun --as-default --` before each task.
 * README.md, beside this file, tells how to build and enable it.
 *
 * The job shell runs as the user, and the plugin only changes the task's arguments. */
#define _GNU_SOURCE
#define FLUX_SHELL_PLUGIN_NAME "gpurun"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <flux/core.h>
#include <flux/shell.h>

/* The value of `-o gpurun`: "on", "off" or gpurun's options. NULL if the user gave none. */
static const char *asked(flux_shell_t *shell) {
    /* The shell logs an error whenever a value is unpacked as the wrong type, so its JSON is looked at first. */
    char *json;
    if (flux_shell_getopt(shell, "gpurun", &json) <= 0) return NULL;
    const char *text = strcmp(json, "0") == 0 || strcmp(json, "false") == 0 ? "off" : "on";
    if (json[0] == '"') flux_shell_getopt_unpack(shell, "gpurun", "s", &text);
    free(json);
    return text;
}

/* Whether the job is an instance of Flux, from `flux batch` or `flux alloc`. Its brokers need all that it was granted.
 * A broker that is started by name, as in `flux run flux start`, is left alone by gpurun itself. */
static bool is_instance(flux_shell_t *shell, flux_cmd_t *command) {
    void *batch = NULL;
    flux_shell_info_unpack(shell, "{s:{s:{s?{s?o}}}}", "jobspec", "attributes", "system", "batch", &batch);
    return batch || strcmp(flux_cmd_arg(command, 0), "flux") == 0;
}

/* Puts `--options=TEXT` first, for gpurun to split. */
static void prepend_options(flux_cmd_t *command, const char *text) {
    char *word;
    if (asprintf(&word, "--options=%s", text) < 0) return;
    flux_cmd_argv_insert(command, 0, word);
    free(word);
}

static int wrap_task(flux_plugin_t *plugin, const char *topic, flux_plugin_arg_t *arguments, void *data) {
    (void)topic, (void)arguments, (void)data;
    flux_shell_t *shell = flux_plugin_get_shell(plugin);
    flux_cmd_t *command = flux_shell_task_cmd(flux_shell_current_task(shell));
    const char *path = "/usr/bin/gpurun", *site_default = "on", *site_options = "", *users = asked(shell);
    flux_plugin_conf_unpack(plugin, "{s?s s?s s?s}", "path", &path, "default", &site_default, "options", &site_options);

    const char *choice = users ? users : site_default;
    bool has_options = users && users[0] == '-';
    if (!has_options && strcmp(choice, "on") != 0 && strcmp(choice, "off") != 0)
        shell_warn("`%s` is taken for off. Write on, off, or gpurun's options", choice);
    if (!(has_options || strcmp(choice, "on") == 0) || !command || is_instance(shell, command)) return 0;
    if (access(path, X_OK) != 0) {
        if (users) shell_warn("cannot run %s, so the task is not placed", path);
        return 0;
    }

    flux_cmd_argv_insert(command, 0, "--");
    if (has_options) prepend_options(command, users);
    if (site_options[0]) prepend_options(command, site_options);
    flux_cmd_argv_insert(command, 0, "--as-default");
    flux_cmd_argv_insert(command, 0, path);
    return 0;
}

int flux_plugin_init(flux_plugin_t *plugin) {
    flux_plugin_set_name(plugin, FLUX_SHELL_PLUGIN_NAME);
    return flux_plugin_add_handler(plugin, "task.init", wrap_task, NULL);
}
