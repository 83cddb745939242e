package dev.agentquota.llm.internal.sdk;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLDecoder;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** A URL split into the parts that the SDKs' request builders accept. */
public record UrlParts(String origin, List<String> path, Map<String, List<String>> query) {
    public static UrlParts of(String url) {
        URI uri = URI.create(url);
        return new UrlParts(
                uri.getScheme() + "://" + uri.getRawAuthority(),
                List.of(uri.getPath().substring(1).split("/", -1)),
                Stream.ofNullable(uri.getRawQuery())
                        .flatMap(query -> Stream.of(query.split("&", -1)))
                        .map(pair -> pair.split("=", 2))
                        .collect(Collectors.groupingBy(
                                pair -> URLDecoder.decode(pair[0], UTF_8),
                                Collectors.mapping(
                                        pair -> pair.length == 1 ? "" : URLDecoder.decode(pair[1], UTF_8),
                                        Collectors.toList()))));
    }
}
