/**
 * Settings: layers, validation, runtime overrides and the compiled config of each quota. Internal: it may change in any
 * release.
 */
@NullMarked
package dev.agentquota.internal.config;

import org.jspecify.annotations.NullMarked;
