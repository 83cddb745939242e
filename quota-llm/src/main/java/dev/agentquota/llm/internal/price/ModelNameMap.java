package dev.agentquota.llm.internal.price;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * An immutable map keyed by model name. A key may end in the wildcard {@code *}. A lookup tries the exact name, then
 * the name without its vendor prefix or date suffix, then the longest wildcard key that matches any of these.
 */
public final class ModelNameMap<V> {
    private static final Pattern DATE_SUFFIX = Pattern.compile("[-@](?:20\\d\\d-?\\d\\d-?\\d\\d|latest)$");

    private final Map<String, V> entries;

    /** The wildcard keys without their trailing {@code *}, longest first. */
    private final List<String> wildcardPrefixes;

    private final Cache<String, List<String>> matchCache =
            Caffeine.newBuilder().maximumSize(1000).executor(Runnable::run).build();

    public ModelNameMap(Map<String, V> entries) {
        for (String name : entries.keySet()) {
            if (name.isBlank() || name.lastIndexOf('*', name.length() - 2) >= 0) {
                throw new IllegalArgumentException(
                        "Invalid model name '" + name + "': use an exact name, or a prefix followed by one *");
            }
        }
        this.entries = Map.copyOf(entries);
        wildcardPrefixes = entries.keySet().stream()
                .filter(name -> name.endsWith("*"))
                .map(name -> name.substring(0, name.length() - 1))
                .sorted(Comparator.comparingInt(String::length).reversed())
                .toList();
    }

    /**
     * Returns {@code model}, followed by the same name without its date suffix, without its vendor prefix, and without
     * both.
     */
    static List<String> getNameVariants(String model) {
        return Stream.of(model, model.substring(model.lastIndexOf('/') + 1))
                .flatMap(name -> Stream.of(name, DATE_SUFFIX.matcher(name).replaceFirst("")))
                .distinct()
                .toList();
    }

    public @Nullable V get(@Nullable String model) {
        String key = findKey(model);
        return key == null ? null : entries.get(key);
    }

    /** Like {@link #get}, but ignores wildcard keys. */
    @Nullable
    V getIgnoringWildcards(@Nullable String model) {
        String key = findKey(model);
        return key == null || key.endsWith("*") ? null : entries.get(key);
    }

    private @Nullable String findKey(@Nullable String model) {
        List<String> keys = findKeys(model);
        return keys.isEmpty() ? null : keys.getFirst();
    }

    private List<String> findKeys(@Nullable String model) {
        return entries.isEmpty() ? List.of() : matchCache.get(requireNonNullElse(model, ""), this::computeMatchingKeys);
    }

    private List<String> computeMatchingKeys(String model) {
        List<String> variants = getNameVariants(model);
        return Stream.concat(
                        variants.stream().filter(entries::containsKey),
                        wildcardPrefixes.stream()
                                .filter(prefix -> variants.stream().anyMatch(name -> name.startsWith(prefix)))
                                .map(prefix -> prefix + "*"))
                .toList();
    }

    /** Returns the values of all keys that match {@code model}: exact names first, then wildcards from the longest. */
    public List<V> getAll(@Nullable String model) {
        return entries.isEmpty()
                ? List.of()
                : findKeys(model).stream()
                        .map(key -> requireNonNull(entries.get(key)))
                        .toList();
    }

    public Map<String, V> getEntries() {
        return entries;
    }

    /** Returns the union of both maps, in which {@code overrides} takes precedence. */
    public ModelNameMap<V> withOverrides(ModelNameMap<V> overrides) {
        if (entries.isEmpty() || overrides.entries.isEmpty()) {
            return entries.isEmpty() ? overrides : this;
        }
        Map<String, V> merged = new HashMap<>(entries);
        merged.putAll(overrides.entries);
        return new ModelNameMap<>(merged);
    }
}
