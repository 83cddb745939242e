package dev.agentquota.actuate;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.EndpointAccessResolver;
import org.springframework.boot.actuate.endpoint.EndpointId;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.core.io.Resource;
import org.springframework.util.MimeType;
import org.springframework.util.MimeTypeUtils;
import org.springframework.util.StringUtils;

/**
 * Serves the dashboard's resources. All share one path, are selected by {@code ?part=}, and use relative URLs for each
 * other and for the endpoint. One security rule therefore covers them, under any base path, port or proxy.
 */
final class Dashboard {
    static final String ID = "quotasui";
    static final String SETUP_PART = "setup";
    private static final Pattern IMPORT_PATTERN = Pattern.compile("from '\\./([a-z-]+)\\.js'");

    private final ObjectProvider<PathMappedEndpoints> endpoints;
    private final EndpointAccessResolver accessResolver;

    /**
     * The application's configuration that the page needs.
     *
     * @param api the path of the endpoint relative to the page, or null if it is not exposed
     */
    record Setup(
            @Nullable String api,
            boolean writable,
            @Nullable Csrf csrf) implements OperationResponseBody {}

    record Csrf(String header, String token) {}

    Dashboard(ObjectProvider<PathMappedEndpoints> endpoints, EndpointAccessResolver accessResolver) {
        this.endpoints = endpoints;
        this.accessResolver = accessResolver;
    }

    WebEndpointResponse<Object> getPart(@Nullable String part) {
        return switch (part == null ? "" : part) {
            case "" -> serveFile("dashboard.html", "html");
            case "style" -> serveFile("dashboard.css", "css");
            default -> serveModule(Objects.toString(part));
        };
    }

    /**
     * Serves a JavaScript module. A browser resolves imports against the URL's directory, so each import is rewritten
     * to the page's path with a {@code part} parameter.
     */
    private WebEndpointResponse<Object> serveModule(String name) {
        Resource resource = new ClassPathResource(name + ".js", Dashboard.class);
        if (!name.matches("[a-z-]+") || !resource.exists()) {
            return new WebEndpointResponse<>(WebEndpointResponse.STATUS_NOT_FOUND);
        }
        String pageName = StringUtils.getFilename(endpoints.getObject().getRootPath(EndpointId.of(ID)));
        try {
            String script = IMPORT_PATTERN
                    .matcher(resource.getContentAsString(StandardCharsets.UTF_8))
                    .replaceAll(Matcher.quoteReplacement("from './" + pageName) + "?part=$1'");
            return createTextResponse(new ByteArrayResource(script.getBytes(StandardCharsets.UTF_8)), "javascript");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static WebEndpointResponse<Object> createTextResponse(Resource content, String subtype) {
        return new WebEndpointResponse<>(content, new MimeType("text", subtype, StandardCharsets.UTF_8));
    }

    private static WebEndpointResponse<Object> serveFile(String name, String subtype) {
        return createTextResponse(new ClassPathResource(name, Dashboard.class), subtype);
    }

    WebEndpointResponse<Object> getSetup(@Nullable Csrf csrf) {
        EndpointId quotasEndpointId = EndpointId.of(QuotasEndpoint.ID);
        PathMappedEndpoints paths = endpoints.getObject();
        String apiPath = paths.getRootPath(quotasEndpointId);
        String pagePath = requireNonNull(paths.getRootPath(EndpointId.of(ID)));
        String parentPrefix = "../".repeat(StringUtils.countOccurrencesOf(stripLeadingSlashes(pagePath), "/"));
        boolean writable = accessResolver.accessFor(quotasEndpointId, Access.READ_ONLY) == Access.UNRESTRICTED;
        return new WebEndpointResponse<>(
                new Setup(apiPath == null ? null : parentPrefix + stripLeadingSlashes(apiPath), writable, csrf),
                MimeTypeUtils.APPLICATION_JSON);
    }

    private static String stripLeadingSlashes(String path) {
        return StringUtils.trimLeadingCharacter(path, '/');
    }
}
