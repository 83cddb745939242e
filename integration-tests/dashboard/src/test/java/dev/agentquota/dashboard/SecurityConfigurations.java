package dev.agentquota.dashboard;

import static org.springframework.security.config.Customizer.withDefaults;

import org.springframework.context.annotation.Bean;
import org.springframework.http.HttpMethod;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.config.web.server.ServerHttpSecurity;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.security.web.server.SecurityWebFilterChain;

/** Typical Spring Security configurations. All but the first two enable CSRF protection. */
final class SecurityConfigurations {
    private SecurityConfigurations() {}

    static class PermitAll {
        @Bean
        SecurityFilterChain chain(HttpSecurity http) {
            return http.csrf(csrf -> csrf.disable()).build();
        }
    }

    /**
     * Responds 401 to writes, as for a wrong password, but omits the challenge that would open the browser's login
     * dialog.
     */
    static class UnauthorizedWrites {
        @Bean
        SecurityFilterChain chain(HttpSecurity http) {
            return http.csrf(csrf -> csrf.disable())
                    .authorizeHttpRequests(requests -> requests.requestMatchers(HttpMethod.GET)
                            .permitAll()
                            .anyRequest()
                            .authenticated())
                    .exceptionHandling(errors ->
                            errors.authenticationEntryPoint((request, response, error) -> response.setStatus(401)))
                    .build();
        }
    }

    static class FormLogin {
        @Bean
        SecurityFilterChain chain(HttpSecurity http) {
            return http.authorizeHttpRequests(requests -> requests.requestMatchers(HttpMethod.DELETE)
                            .hasRole("ADMIN")
                            .anyRequest()
                            .authenticated())
                    .headers(
                            headers -> headers.contentSecurityPolicy(csp -> csp.policyDirectives("default-src 'self'")))
                    .formLogin(withDefaults())
                    .build();
        }
    }

    static class SinglePage {
        @Bean
        SecurityFilterChain chain(HttpSecurity http) {
            return http.csrf(csrf -> csrf.spa()).build();
        }
    }

    static class Reactive {
        @Bean
        SecurityWebFilterChain chain(ServerHttpSecurity http) {
            return http.authorizeExchange(exchanges -> exchanges.anyExchange().authenticated())
                    .formLogin(withDefaults())
                    .build();
        }
    }
}
