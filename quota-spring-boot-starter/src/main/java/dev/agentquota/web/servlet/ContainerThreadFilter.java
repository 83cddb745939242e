package dev.agentquota.web.servlet;

import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import java.io.IOException;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.Environment;
import org.springframework.util.ClassUtils;

/** Marks the threads that serve requests, so that waiting calls can be prevented from blocking all of them. */
final class ContainerThreadFilter implements Filter {
    private static final int DEFAULT_POOL_SIZE = 200;

    private final ScopedValue<ServletRequest> servedRequest = ScopedValue.newInstance();

    @Override
    public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        try {
            ScopedValue.where(servedRequest, request).call(() -> {
                chain.doFilter(request, response);
                return request;
            });
        } catch (IOException | ServletException | RuntimeException e) {
            throw e;
        } catch (Exception e) {
            throw new ServletException(e);
        }
    }

    /** Whether this is one of the container's platform threads. */
    boolean isBoundedPoolThread() {
        return servedRequest.isBound() && !Thread.currentThread().isVirtual();
    }

    /** Returns the thread pool size of the container that Boot would select. */
    static int getPoolSize(Environment environment) {
        boolean isJetty = !ClassUtils.isPresent("org.apache.catalina.startup.Tomcat", null)
                && ClassUtils.isPresent("org.eclipse.jetty.server.Server", null);
        int size = Binder.get(environment)
                .bind(isJetty ? "server.jetty.threads.max" : "server.tomcat.threads.max", Integer.class)
                .orElseGet(() -> DEFAULT_POOL_SIZE);
        return size > 0 ? size : DEFAULT_POOL_SIZE;
    }
}
