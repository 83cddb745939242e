/** The bean interfaces through which an application identifies the caller of an HTTP request. */
@NullMarked
package dev.agentquota.web;

import org.jspecify.annotations.NullMarked;
