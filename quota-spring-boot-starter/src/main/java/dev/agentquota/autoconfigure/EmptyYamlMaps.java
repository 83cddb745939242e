package dev.agentquota.autoconfigure;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.origin.OriginLookup;
import org.springframework.boot.origin.TextResourceOrigin;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.Resource;

/**
 * Recovers entries such as {@code free: {}}, which Boot 4.0 drops when loading YAML. It keeps {@code free: []}.
 */
final class EmptyYamlMaps {
    private static final Pattern YAML_FILE = Pattern.compile("(?i)\\.ya?ml]");
    private static final Pattern EMPTY_MAP = Pattern.compile("\\{(\\s*)}");

    private EmptyYamlMaps() {}

    /**
     * Reloads the YAML document of {@code source} with each empty map replaced by an empty list. Returns empty if the
     * file has no empty map.
     */
    static Optional<PropertySource<?>> reloadDocument(EnumerablePropertySource<?> source) {
        String[] names = YAML_FILE.matcher(source.getName()).find() ? source.getPropertyNames() : new String[0];
        if (names.length == 0
                || !(OriginLookup.getOrigin(source, names[0]) instanceof TextResourceOrigin origin)
                || origin.getResource() == null
                || !origin.getResource().exists()) {
            return Optional.empty();
        }
        return loadDocuments(origin.getResource()).stream()
                .filter(document ->
                        OriginLookup.getOrigin(document, names[0]) instanceof TextResourceOrigin documentOrigin
                                && Objects.equals(documentOrigin.getLocation(), origin.getLocation()))
                .findFirst();
    }

    private static List<PropertySource<?>> loadDocuments(Resource file) {
        try {
            String text = file.getContentAsString(StandardCharsets.UTF_8);
            Matcher emptyMapMatcher = EMPTY_MAP.matcher(text);
            if (!emptyMapMatcher.find()) {
                return List.of();
            }
            byte[] rewrittenYaml = emptyMapMatcher.replaceAll("[$1]").getBytes(StandardCharsets.UTF_8);
            return new YamlPropertySourceLoader()
                    .load("empty maps", new ByteArrayResource(rewrittenYaml, file.getDescription()));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
